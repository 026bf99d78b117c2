"""A database as older versions of TVM wrote it."""

import base64
import json


def old_workload(is_typed):
    """`out[i] = x[i] >> 1` over 64 integers, in the node graph of TVM 0.9 or of 0.23."""
    nodes = [{"type": "None"} if is_typed else {"type_key": ""}]

    def add(key, data):
        if is_typed:
            prefix = "" if "." in key else "ffi." if key in ("Array", "Map", "String") else "ir."
            nodes.append({"type": prefix + key, "data": data})
        elif isinstance(data, dict):
            nodes.append({"type_key": key, "attrs": {k: str(v) for k, v in data.items()}})
        else:
            field = "data" if isinstance(data, list) else "repr_str"
            key = "runtime.String" if key == "String" else key
            nodes.append({"type_key": key, **({field: data} if data else {})})
        return len(nodes) - 1

    def text(value):
        return add("String", value)

    def items(*values):
        return add("Array", [*values])

    def integer(value, dtype="int32"):
        return add("IntImm", {"dtype": dtype, "value": value})

    def variable(name, dtype="int32", annotation=0):
        return add("tir.Var", {"name": text(name), "dtype": dtype, "type_annotation": annotation})

    def buffer(name):
        data = variable(name, "handle", add("PointerType", {"storage_scope": text("global")}))
        fields = {"data": data, "shape": items(integer(64)), "strides": items(), "name": text(name)}
        return add("tir.Buffer", {"dtype": "int32", **fields})

    def region(source):
        span = add("Range", {"min": axis, "extent": integer(1)})
        return items(add("tir.BufferRegion", {"buffer": source, "region": items(span)}))

    x, out, loop, axis = buffer("x"), buffer("out"), variable("i"), variable("v")
    load = add("tir.BufferLoad", {"buffer": x, "indices": items(axis)})
    call = {"dtype": "int32", "op": add("Op", "tir.shift_right"), "args": items(load, integer(1))}
    store = {"buffer": out, "value": add("tir.Call", call), "indices": items(axis)}
    domain = add("Range", {"min": integer(0), "extent": integer(64)})
    axes = items(
        add("tir.IterVar", {"dom": domain, "var": axis, "iter_type": 0, "thread_tag": text("")})
    )

    def block(name, values, **fields):
        empty = dict.fromkeys(
            ["iter_vars", "reads", "writes", "alloc_buffers", "match_buffers"], items()
        )
        own = add(
            "tir.Block", {**empty, "name_hint": text(name), "annotations": add("Map", []), **fields}
        )
        return add(
            "tir.BlockRealize",
            {"block": own, "iter_values": values, "predicate": integer(1, "bool")},
        )

    body = add("tir.BufferStore", store)
    body = block(
        "halve", items(loop), iter_vars=axes, reads=region(x), writes=region(out), body=body
    )
    bounds = {"min": integer(0), "extent": integer(64), "kind": 0, "annotations": add("Map", [])}
    body = block("root", items(), body=add("tir.For", {"loop_var": loop, "body": body, **bounds}))
    handles = variable("a", "handle"), variable("b", "handle")
    buffers = add("Map", [handles[0], x, handles[1], out])
    function = add(
        "tir.PrimFunc", {"params": items(*handles), "buffer_map": buffers, "body": body, "attrs": 0}
    )
    root = add("IRModule", {"functions": add("Map", [0, function])})
    graph = json.dumps({"root_index" if is_typed else "root": root, "nodes": nodes}).encode()
    return json.dumps(["0", base64.b64encode(len(graph).to_bytes(8, "little") + graph).decode()])


def old_database(folder, is_typed):
    folder.mkdir(exist_ok=True)
    trace = [
        ["GetBlock", [], ["halve", "main"], ["b0"]],
        ["GetLoops", ["b0"], [], ["l1"]],
        ["Split", ["l1", "None", 32], [], ["l2", "l3"]],
        ["Bind", ["l2"], ["blockIdx.x"], []],
        ["Bind", ["l3"], ["threadIdx.x"], []],
        ["CacheWrite", ["b0"], [0, "local"], ["b4"]],
        ["ReverseComputeAt", ["b4", "l3"], [True], []],
    ]
    record = [0, [[trace, []], [1e-6, 3e-6], {"kind": "cuda", "arch": "sm_70"}, None]]
    (folder / "database_workload.json").write_text(old_workload(is_typed))
    (folder / "database_tuning_record.json").write_text(json.dumps(record))
    return folder
