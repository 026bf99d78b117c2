"""The model's choice, checked if there is a device for it, and never timed."""

import contextlib

from loopcast.engine.finals import Trial
from loopcast.engine.session import Session
from loopcast.engine.verify import Untunable, Verifier
from loopcast.formats.outcome import Outcome
from loopcast.measure.artifacts import remove_artifact
from loopcast.measure.builder import default_build_timeout
from loopcast.measure.trials import build_candidates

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
