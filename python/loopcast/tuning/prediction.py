"""`--trials 0`: the model's choice, checked if there is a device for it, and never timed."""

import contextlib

from loopcast.measure.artifacts import remove_artifact
from loopcast.measure.builder import default_build_timeout
from loopcast.measure.outcome import Outcome
from loopcast.measure.site import Site
from loopcast.measure.trials import build_candidates
from loopcast.tensorize.evidence import describe_winner
from loopcast.tuning.database import UNMEASURED_SECONDS
from loopcast.tuning.finals import Trial
from loopcast.tuning.original import Original
from loopcast.tuning.result import Result
from loopcast.tuning.session import Session
from loopcast.tuning.verify import Untunable, Verifier

# Other good programs stand in for a choice that does not build, or is wrong.
_CHOICES = 4


def first_choice(session: Session, verifier: Verifier | None, stack: contextlib.ExitStack) -> Trial:
    """The best that builds, and passes the check if there is one. It has no time."""
    target = session.target
    for proposal in session.propose(_CHOICES):
        (built,) = build_candidates([proposal.candidate], target, default_build_timeout(target))
        if built.build.failure:
            continue
        stack.callback(remove_artifact, built.build.path)
        error = verifier.error(built.kernel) if verifier else None
        if not verifier or (error or 0) <= verifier.tolerance:
            return Trial(built, Outcome(), proposal.mapping, error, proposal.predicted_seconds)
    raise Untunable("none of the model's choices passed its checks")


def predict(
    session: Session, original: Original, site: Site | None, stack: contextlib.ExitStack
) -> Result:
    args_info = original.describe_arguments()
    verifier = original.run(site) if site else None
    choice = first_choice(session, verifier, stack)
    schedule, library = choice.built.candidate.sch, choice.built.build.path
    summary = {"status": "predicted", "predicted_seconds": choice.predicted_seconds}
    if verifier:
        summary |= {"verified": True, "error": choice.error, "tolerance": verifier.tolerance}
    summary |= describe_winner(schedule.mod, choice.mapping, library, session.target)
    return Result(library, summary, [(schedule.trace, args_info, UNMEASURED_SECONDS)])
