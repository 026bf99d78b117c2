"""`--trials 0`: the model's choice, checked if there is a device for it, and never timed."""

import contextlib

from loopcast.measure.artifacts import remove_artifact
from loopcast.measure.builder import default_build_timeout
from loopcast.measure.site import Site
from loopcast.measure.trials import build_candidates
from loopcast.tensorize.evidence import describe_winner
from loopcast.tuning.database import UNMEASURED_SECONDS
from loopcast.tuning.original import Original
from loopcast.tuning.result import Result
from loopcast.tuning.session import Session
from loopcast.tuning.verify import Untunable

# Other good programs stand in for a choice that does not build, or is wrong.
_CHOICES = 4


def predict(
    session: Session, original: Original, site: Site | None, stack: contextlib.ExitStack
) -> Result:
    args_info, target = original.describe_arguments(), session.target
    verifier = original.run(site) if site else None
    for proposal in session.propose(_CHOICES):
        candidate = proposal.candidate
        (built,) = build_candidates([candidate], target, default_build_timeout(target))
        if built.build.failure:
            continue
        stack.callback(remove_artifact, built.build.path)
        summary = {"status": "predicted", "predicted_seconds": proposal.predicted_seconds}
        if verifier:
            if (error := verifier.error(built.kernel)) > verifier.tolerance:
                continue
            summary |= {"verified": True, "error": error, "tolerance": verifier.tolerance}
        summary |= describe_winner(candidate.sch.mod, proposal.mapping, built.build.path, target)
        record = (candidate.sch.trace, args_info, UNMEASURED_SECONDS)
        return Result(built.build.path, summary, [record])
    raise Untunable("none of the model's choices passed its checks")
