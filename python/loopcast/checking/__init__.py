"""Holds a compiled model against a reference that shares no code with it. See docs/checking.md.

    source = load_source(workload, shapes, inputs, outputs)  # source.py; reads no weight
    check = ModelCheck(source, folder)                       # check.py; runs the reference
    module = source.import_module()
    verdict = check.judge(library, executor, threads)
    if not verdict.passed:
        print(verdict.failure, check.first_difference(compile, executor, threads))

A source has a `name`, a `digest` of its content, and its `inputs`. A check may be made in one
thread while another imports, unless `source.is_large`: then both at once take too much memory.
`check.reference` is "onnxruntime", "outputs" or "unscheduled", and `check.reference_reason` says
why it is not the first.
"""
