"""The winners against the papers' networks, and against the user's own models."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from nas_mask.analysis.contest import Contender, Contest, Length
from nas_mask.analysis.given import GivenModel
from nas_mask.analysis.published import PUBLISHED
from nas_mask.analysis.results import Comparison, verdicts_on
from nas_mask.analysis.verdicts import Verdict
from nas_mask.base.progress import log
from nas_mask.models.presets import load_architecture
from nas_mask.search.space import make_design
from nas_mask.training.paper_recipes import paper_recipe
from nas_mask.training.spec import TrainSpec
from nas_mask.training.teacher import with_teacher

# What --require asks for -> the verdicts that meet it.
REQUIREMENTS = {
    "dominates": {"dominates"},
    "not-dominated": {"dominates", "trades off", "within noise"},
}


def retrained(winners: Mapping[str, TrainSpec], length: Length, teacher: bool) -> list[Contender]:
    contenders = []
    for name, trial in winners.items():
        architecture, recipe = make_design(trial.architecture | trial.recipe)
        spec = TrainSpec.of(architecture, recipe, steps=length.steps_for(recipe))
        contenders.append(Contender(name, with_teacher(spec) if teacher else spec))
    return contenders


def pair_up(
    winners: Sequence[Contender], presets: Sequence[str], length: Length, as_papers: bool
) -> list[tuple[Contender, Contender]]:
    """Each winner with each reference."""
    return [
        (winner, paper_terms(preset, length) if as_papers else same_terms(winner, preset))
        for winner in winners
        for preset in presets
    ]


def same_terms(winner: Contender, preset: str) -> Contender:
    architecture = load_architecture(preset, winner.spec.architecture["size"]).to_json()
    return Contender(preset, winner.spec.replace(architecture=architecture), reference=True)


def paper_terms(preset: str, length: Length) -> Contender:
    recipe, epochs, _ = paper_recipe(preset)
    steps = length.steps_for(recipe, epochs)
    return Contender(
        preset, TrainSpec.of(load_architecture(preset), recipe, steps=steps), reference=True
    )


def check(
    contest: Contest,
    winners: Sequence[Contender],
    pairs: Sequence[tuple[Contender, Contender]],
    given: Sequence[GivenModel],
    rates: int,
    require: str | None,
) -> Comparison:
    """`pairs` are (winner, reference). Winners that share a size and recipe share references."""
    distinct = list(dict.fromkeys([*winners, *(other for _, other in pairs)]))
    named = [_told_apart(contender, distinct, pairs) for contender in distinct]
    log.info(
        "Training %d models %d times each, for up to %d steps (--seeds, --steps). "
        "After Ctrl-C, the same command resumes.",
        len(named),
        contest.seeds,
        max(contender.spec.steps or 0 for contender in named),
    )
    tuned = contest.with_best_rates(named, rates)
    comparison = contest.run(tuned, given)
    names = {contender: own.name for contender, own in zip(distinct, named, strict=True)}
    matches = {str(own.path): own.matches for own in given}
    judged = [(winner.name, name) for winner in winners for name in matches]
    judged += [(names[winner], names[reference]) for winner, reference in pairs]
    verdicts = verdicts_on(contest.root, comparison, judged, matches)
    presets = dict.fromkeys(reference.name for _, reference in pairs)
    published = [PUBLISHED[preset] for preset in presets if preset in PUBLISHED]
    passed = meets(verdicts, require) if require else None
    return comparison.model_copy(
        update={"verdicts": verdicts, "published": published, "passed": passed}
    )


def meets(verdicts: Sequence[Verdict], requirement: str) -> bool:
    """Whether some winner meets it against every reference."""
    failed = {own.winner for own in verdicts if own.verdict not in REQUIREMENTS[requirement]}
    return any(own.winner not in failed for own in verdicts)


def _told_apart(
    contender: Contender,
    everyone: Sequence[Contender],
    pairs: Sequence[tuple[Contender, Contender]],
) -> Contender:
    if sum(other.name == contender.name for other in everyone) == 1:
        return contender
    rival = next(winner for winner, reference in pairs if reference == contender)
    return replace(contender, name=f"{contender.name} (for {rival.name})")
