"""The sentences of the methods that say what the models were."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from heldout.results.description import Description
from heldout.support.wording import listing

# A methods paragraph that lists more would not be read.
_MOST_MODELS, _MOST_PRIORS = 50, 10


def describing(models: Mapping[str, Description | None]) -> list[str]:
    """Say once what all the models share, and then what each has of its own."""
    known = {name: one for name, one in models.items() if one is not None}
    if not known:
        return []
    if len({prior for one in known.values() for prior in one.priors}) > _MOST_PRIORS:
        bare = {name: one and replace(one, priors=()) for name, one in models.items()}
        return [*describing(bare), "The priors are listed in the section Priors."]
    first, *others = known.values()
    shared = Description()
    if len(known) == len(models) > 1:
        shared = Description(
            likelihood=_if_shared([one.likelihood for one in known.values()]),
            priors=tuple(one for one in first.priors if all(one in o.priors for o in others)),
            sampler=_if_shared([one.sampler for one in known.values()]),
        )
    sentences = list(_about("Every model", shared, "the prior"))
    for name, one in list(known.items())[:_MOST_MODELS]:
        own = Description(
            formula="" if one.formula in name else one.formula,
            likelihood="" if shared.likelihood else one.likelihood,
            priors=tuple(prior for prior in one.priors if prior not in shared.priors),
            sampler="" if shared.sampler else one.sampler,
        )
        subject = f"Model {name!r}" if name else "The model"
        noun = "the further prior" if shared.priors else "the prior"
        if about := list(_about(subject, own, noun)):
            sentences += about
        elif shared.priors:
            sentences.append(f"{subject} had no other parameters.")
    return sentences


def _if_shared(texts: list[str]) -> str:
    return texts[0] if len(set(texts)) == 1 else ""


def _about(subject: str, description: Description, noun: str) -> Iterator[str]:
    parts = [description.formula and f"the formula {description.formula}", description.likelihood]
    if had := [part for part in (*parts, _priors(description.priors, noun)) if part]:
        yield f"{subject} had {', and '.join(had)}."
        subject = "Each" if subject == "Every model" else "It"
    if description.sampler:
        yield f"{subject} was fitted by {description.sampler}."


def _priors(priors: Sequence[str], noun: str) -> str:
    plural = "s" * (len(priors) > 1)
    return f"{noun}{plural} {listing(priors, most=_MOST_PRIORS)}" if priors else ""
