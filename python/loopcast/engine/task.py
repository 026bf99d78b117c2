"""What must be computed: one kernel, from its original to its choice."""

import contextlib
import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import tvm

from loopcast.base.errors import InputError, VerificationError
from loopcast.engine.cache import Cached, KernelCache
from loopcast.engine.finals import QUICK, THOROUGH, Verdict, hold_final, standing
from loopcast.engine.history import REUSED, History
from loopcast.engine.original import Original
from loopcast.engine.run import Run
from loopcast.engine.trial import Trial
from loopcast.engine.variant import Variant
from loopcast.engine.verify import Check, Untunable, Verifier
from loopcast.formats.measurements import Measurement
from loopcast.formats.modules import PLAN, identity_digest
from loopcast.lowering.algorithms.programs import plans_for, plans_for_piece, problem_of
from loopcast.lowering.marks import SHARES_PACKING
from loopcast.lowering.widening import has_narrow_sums, widened
from loopcast.measure.evidence import uses_stack
from loopcast.measure.executor import Executor
from loopcast.measure.timing import Stopwatch
from loopcast.search.searcher import ANY_ARM
from loopcast.targets.devices import CALIBRATION
from loopcast.workloads.values import unknowns
from loopcast.workloads.workload import Workload

DEFINITION, WIDE_SUMS = "definition", "wide sums"
# Two of the reasons for keeping an original. The first is a result, and the second a failure.
FASTEST = "no schedule was clearly faster"
NO_CHOICE = "none of the model's choices passed its checks"
# If this many trials fail before any works, the rest would too.
HOPELESS_TRIALS = 16
# Other good programs stand in for a first choice that does not build, or is wrong.
_STAND_INS = 3
# A variant that is predicted to be this many times as fast as another leaves that no trial.
_CLEAR_GAIN = 1.3


@dataclasses.dataclass(frozen=True)
class Demand:
    """What the engine is asked for."""

    workload: Workload
    calls: float = 1  # Of a piece, the mean over its kernel's range.
    # A model's kernel has a name to be linked by. A lone one's is "main".
    symbol: str = "main"
    obstacle: str | None = None  # Why it is not to be tuned.

    @staticmethod
    def to_link(workload: Workload, calls: float, obstacle: str | None = None) -> "Demand":
        """Equal kernels get the same symbol in every model, so that all can share one object."""
        return Demand(workload, calls, f"kernel_{identity_digest(workload.module)}", obstacle)

    @property
    def is_lone(self) -> bool:
        return self.symbol == "main"


class Task:
    """Once it is open, its `choice` is the best verified trial, or None for the original."""

    def __init__(
        self, demand: Demand, run: Run, history: History, stack: contextlib.ExitStack
    ) -> None:
        self.demand, self._run, self._history = demand, run, history
        self._stack = stack.enter_context(contextlib.ExitStack())  # Its own, for its own thread.
        self._care = THOROUGH if demand.is_lone else QUICK
        # A lone kernel with trials needs no untimed choice, and its original may be the best.
        self._is_raced = demand.is_lone and run.budget.trials != 0
        self.reason = demand.obstacle
        self.is_closed = demand.obstacle is not None
        self.choice: Trial | None = None
        self.verdict: Verdict | None = None
        self.verifier: Verifier | None = None
        self.cached: Cached | None = None
        self.trials: list[Trial] = []  # This run's.
        self._incumbents: list[Trial] = []
        self._waiting: list[Trial] = []  # Built, for its first turn.
        self._define(DEFINITION, demand.workload)

    def _define(self, name: str, workload: Workload) -> None:
        """Makes this function the original, and the first variant."""
        variant = Variant(name, workload, self.demand.symbol, self._run, self._stack)
        variant.rows = {row.trace: row for row in self._history.recall(workload)}
        self.variants, self._favourite = [variant], variant
        self.earlier_trials = len(variant.rows)
        is_timed = self._run.budget.trials != 0 or any(row.seconds for row in self.rows)
        self.original = Original(workload, self._run.target, self._stack, is_timed)

    def _add_algorithm(self) -> None:
        """If one takes the kernel, and is predicted to come near its definition or to beat it."""
        definition, run = self.variants[0], self._run
        workload, rows = dataclasses.replace(definition.workload), definition.rows
        planned = {trace: rows.pop(trace) for trace in [*rows] if PLAN in trace}
        function = workload.module["main"]
        problem, find = (
            problem_of(function),
            plans_for_piece if SHARES_PACKING in function.attrs else plans_for,
        )
        plans = find(problem, run.target, run.algorithms)
        if not (problem and plans) or (plans.gain < 1 / _CLEAR_GAIN and not problem.is_fused):
            return
        variant = Variant(problem.algorithm, workload, self.demand.symbol, run, self._stack, plans)
        variant.rows = planned
        self.variants.append(variant)
        definition.is_dormant = problem.is_fused or plans.gain > _CLEAR_GAIN
        self._favourite = variant if problem.is_fused or plans.gain > 1 else definition

    def _widen(self) -> bool:
        function = self.demand.workload.module["main"]
        wide = widened(function) if has_narrow_sums(function) else None
        if wide is not None:
            self._define(WIDE_SUMS, Workload(self.name, tvm.IRModule({"main": wide})))
        return wide is not None

    @contextlib.contextmanager
    def _contained(self) -> Iterator[None]:
        """What is wrong with one of a model's tasks must not stop the others."""
        try:
            yield
        except (Untunable, InputError) as reason:
            if self.demand.is_lone and isinstance(reason, InputError):
                raise
            self.reason, self.is_closed = str(reason), True

    def _try_wide_sums(self, executor: Executor) -> Verifier | None:
        """Leaves the definition in place unless they are right. A model's are wide already."""
        if not (self.demand.is_lone and self._widen()):
            return None
        with contextlib.suppress(Untunable):
            verifier = self.original.run(executor)
            if self.original.error <= verifier.tolerance:
                return verifier
        self._define(DEFINITION, self.demand.workload)
        return None

    def _run_original(self, executor: Executor) -> None:
        """A narrow kernel that is far from its own wide reference cannot be what to beat."""
        # No tensor core sums in bfloat16, whose eight bits few sums survive.
        verifier = self._try_wide_sums(executor) if self.original.computes_in_bfloat16 else None
        verifier = verifier or self.original.run(executor)
        if self.original.error > verifier.tolerance and self.original.reference == "widened":
            # With no sums to blame, the rounding is what it means, as before a floor.
            verifier = self._try_wide_sums(executor) or self.original.run(executor, widens=False)
        self._require_right_original(verifier)
        self.verifier = verifier

    def _require_right_original(self, verifier: Verifier) -> None:
        check = self.original.check
        if failure := check and check.failure(verifier.tolerance):
            built = "default GPU schedule" if verifier.executor.gpu else "unscheduled library"
            fault = f"its {built} is wrong ({failure})"
            if self.demand.is_lone:  # In a model, the check of the whole decides.
                raise VerificationError(f"{self.name} is not published, as {fault}.")
            raise Untunable(fault)

    def _propose(self, count: int, spent: float | None, arm: int = ANY_ARM) -> list[Trial]:
        """Arms are numbered through the variants. With any arm, the most promising one proposes."""
        is_needed = not (self.choice or self.best_seconds or self._is_raced)
        for variant in self.variants if arm != ANY_ARM else ():
            if arm < len(variant.prospects):
                return variant.propose(count, spent, arm, is_needed)
            arm -= len(variant.prospects)
        rivals = self.variants if self.best_seconds else []
        best = min([self._favourite, *rivals], key=lambda each: _least(each.prospects))
        return best.propose(count, spent, ANY_ARM, is_needed)

    def _fall_back(self) -> bool:
        """Lets the definition take an algorithm's place, if one had taken its own."""
        if self._favourite is (definition := self.variants[0]):
            return False
        self._favourite.is_dormant, definition.is_dormant = True, False
        self._favourite = definition
        return True

    def _first_proposals(self, count: int, spent: float | None) -> list[Trial]:
        """A race is not spent on an algorithm whose best plans are all wrong."""
        if self._favourite is not self.variants[0] and not self.best_seconds:
            with contextlib.suppress(Untunable, InputError):
                trials = self._propose(count, spent)
                if any(not self._is_raced or self._is_sound(each) for each in trials):
                    return trials
            self._fall_back()
        return self._propose(count, spent)

    def _choose_untimed(self) -> None:
        """The cost model's best that builds, and passes the check if there can be one.

        One that spills is taken only if its stand-ins do too. If all of an algorithm's fail, the
        definition takes its place.
        """
        for count in (0, _STAND_INS):
            self._waiting += self._propose(count, None) if count else []
            own = [each for each in self._waiting if each.workload is self._favourite.workload]
            ranked = sorted(own, key=lambda each: each.predicted_seconds or 0)
            spilling = [each for each in ranked if uses_stack(each.kernel.path)]
            for trial in [each for each in ranked if each not in spilling] + spilling * bool(count):
                if self._is_sound(trial):
                    self.choice = trial
                    return
        if self._fall_back():
            self._waiting = self._propose(1, None)
            return self._choose_untimed()
        fault = _first_fault(self._waiting + self.trials)
        self.reason = NO_CHOICE + fault

    def _restore(self, cache: KernelCache) -> bool:
        if cached := cache.find(self.demand.workload, self.demand.symbol, self._stack):
            if cached.variant == WIDE_SUMS:
                self._widen()
            self.cached = cached
            self.choice = dataclasses.replace(cached.trial, workload=self.original.workload)
        return cached is not None

    def _start(self, count: int, spent: float | None) -> None:
        if checker := self._run.checker:
            self._run_original(checker)
        self._add_algorithm()
        if executor := self._run.executor:
            self._take_up_rows(executor)
        if (count and self._is_raced) or not self._incumbents:
            self._waiting = self._first_proposals(max(count, 1), spent)
            if not (self._waiting or self.rows):
                raise Untunable("TVM's post-processors reject every schedule of it")
        # Predictions of two variants compare only once each has a time.
        for variant in self.variants if count else ():
            if not (variant is self._favourite or variant.is_dormant or variant.rows):
                self._waiting += variant.propose(1, None, ANY_ARM, False)
        self.review()
        if not (self._is_raced or (self.verdict and self.verdict.finalists)):
            self._choose_untimed()
        for variant in self.variants if count else ():
            variant.update_prospects()

    def open(self, count: int, spent: float | None, cache: KernelCache | None) -> None:
        """Finds a first choice, and builds `count` trials for its first turn."""
        with self._contained():
            if not self.demand.is_lone and unknowns(self.demand.workload.module["main"]):
                raise Untunable("some of its sizes are only known at run time")
            self.original.describe_arguments()
            if cache and not self.rows and self._restore(cache):
                return
            self._start(count, spent)
            if cache and not self.rows and self.choice and self.is_verified:
                facts = self.variant_name, self.tolerance, self.reference, self.search
                cache.keep(self.demand.workload, Cached(self.choice, *facts))

    def _take_up_rows(self, executor: Executor) -> None:
        care = self._care
        self._watch = Stopwatch(
            self._run.threads, care.search, self.original.call_timeout, executor
        )
        self._incumbents = [t for each in self.variants for t in each.incumbents(care.incumbents)]
        if best := min(self._incumbents, key=lambda each: each.outcome.seconds or 0, default=None):
            self._watch.set_reference(best.kernel, best.outcome.seconds or 0)

    def take_turn(self, count: int, spent: float | None, arm: int) -> list[tuple[int, Trial]]:
        """Times up to `count` trials, and gives each with its arm. None if nothing new is found."""
        results = []
        with self._contained():
            batch = self._waiting[:count] or self._propose(count, spent, arm)
            del self._waiting[:count]
            built = [each for each in batch if not each.outcome.failure]
            outcomes = self._watch.time([each.kernel for each in built])
            for trial, outcome in zip(built, outcomes, strict=True):
                trial.outcome = outcome
            for trial in batch:
                variant = self._variant_of(trial)
                before = self.variants[: self.variants.index(variant)]
                results.append(
                    (sum(len(v.prospects) for v in before) + variant.learn(trial), trial)
                )
            self.trials += batch
            self._history.add([self._variant_of(each).rows[each.trace] for each in batch])
            for variant in self.variants:
                variant.update_prospects()
        return results

    def _accept(self, verdict: Verdict) -> None:
        """A first choice that has had no trial stands until one has passed."""
        self.verdict = verdict
        if verdict.finalists or (self.choice and self.choice.outcome.failure):
            self.choice = verdict.winner
        for trial in self.entrants:
            rows = self._variant_of(trial).rows
            if trial.outcome.failure and not rows[trial.trace].failure:
                rows[trial.trace] = self._history.mark_failed(rows[trial.trace], trial.outcome)

    def review(self) -> None:
        """Brings its choice up to date with its trials."""
        if self.verifier and self.original.seconds:
            self._accept(standing(self.entrants, self.original, self.verifier))

    def settle(self) -> None:
        """Holds its final. In a model, even a guess is better than an unscheduled kernel."""
        if self.verifier and self._run.executor and self.entrants:
            parts = self.original, self.verifier, self._run.executor, self._care
            self._accept(hold_final(self.entrants, *parts))
        if self.choice or self.reason:
            return
        if self.verdict and self.verdict.finalists:
            self.reason = FASTEST
        elif self.demand.is_lone:
            self.reason = f"no schedule passed its checks{_first_fault(self.entrants)}"
        else:
            with self._contained():
                self._choose_untimed()

    def verify_original(self) -> None:
        """One that is kept, and is not its own reference, is checked before it is published."""
        if self.verifier and not self.verifier.executor.runs_references and not self.choice:
            with self._contained():
                self.original.verify(self.verifier)
                self._require_right_original(self.verifier)

    def give_up(self, reason: str) -> None:
        """Keeps the original, whatever its trials say."""
        self.reason, self.is_closed = reason, True
        self.choice = self.verdict = self.verifier = None

    def _variant_of(self, trial: Trial) -> Variant:
        return next(each for each in self.variants if each.workload is trial.workload)

    @property
    def name(self) -> str:
        return self.demand.workload.name

    @property
    def variant(self) -> Variant:
        """Of its choice."""
        return self._variant_of(self.choice) if self.choice else self.variants[0]

    @property
    def variant_name(self) -> str:
        return self.cached.variant if self.cached else self.variant.name

    @property
    def rows(self) -> list[Measurement]:
        return [row for each in self.variants for row in each.rows.values()]

    @property
    def spent(self) -> int:
        """Trials in this folder."""
        return sum(row.origin != REUSED for row in self.rows)

    @property
    def entrants(self) -> list[Trial]:
        return self._incumbents + self.trials

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    @property
    def prospects(self) -> list[list[float]]:
        return [arm for each in self.variants for arm in each.prospects]

    @property
    def least_seconds(self) -> float:
        """Of its float32 operations at the measured peak; 0 if an algorithm may save some."""
        hardware = self._run.machine.hardware
        if self.variants[1:] or CALIBRATION not in hardware:
            return 0.0
        at_once = 2 * hardware["vector_bytes"] / 4 * self._run.threads
        operations = self.original.counts.operations.get("float32", 0)
        return 1e-9 * hardware[CALIBRATION]["multiply_add"] * operations / at_once

    def plain_choice(self) -> Trial | None:
        """If its choice is an algorithm's plan, then the best schedule of its definition."""
        if not (self.choice and PLAN in self.choice.trace):
            return None
        with contextlib.suppress(Untunable, InputError):
            if self._run.checker and not self.verifier:
                self._run_original(self._run.checker)
            for trial in self.variants[0].propose(2, None, ANY_ARM, True):
                if self._is_sound(trial):
                    return trial
        return None

    def _is_sound(self, trial: Trial) -> bool:
        return trial.passes(self.verifier) if self.verifier else not trial.outcome.failure

    @property
    def closing_trials(self) -> float:
        return self._care.final_trials if self.best_seconds else 0

    @property
    def best_seconds(self) -> float | None:
        return min(filter(None, (each.outcome.seconds for each in self.entrants)), default=None)

    @property
    def is_measured(self) -> bool:
        """Whether its choice, or the original that stays, has a time."""
        return self.verdict is not None and self.choice is self.verdict.winner

    @property
    def expected_seconds(self) -> float:
        """Of one call, by the best that is known now."""
        if self.verdict and self.is_measured:
            return min(self.verdict.seconds, self.best_seconds or math.inf)
        return self.best_seconds or (self.choice and self.choice.predicted_seconds) or 0.0

    @property
    def check(self) -> Check | None:
        """Of its choice, or else of its original."""
        if self.choice:
            return self.choice.check
        is_its_reference = self.verifier and self.is_measured and not self.original.check
        return Check(0.0) if is_its_reference else self.original.check

    @property
    def is_verified(self) -> bool:
        error, tolerance = self.check.error if self.check else None, self.tolerance
        return error is not None and tolerance is not None and error <= tolerance

    @property
    def tolerance(self) -> float | None:
        checker = self.cached or self.verifier
        return checker.tolerance if checker else None

    @property
    def reference(self) -> str:
        return self.cached.reference if self.cached else self.original.reference

    @property
    def search(self) -> dict[str, Any] | None:
        return self.cached.search if self.cached else self.variant.report()


def _least(prospects: list[list[float]]) -> float:
    return min((seconds for seconds, _ in prospects if seconds), default=math.inf)


def _first_fault(trials: list[Trial]) -> str:
    return next((f" ({each.outcome.message})" for each in trials if each.outcome.failure), "")
