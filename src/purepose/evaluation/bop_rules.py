"""The scoring conventions that differ between BOP datasets."""

from dataclasses import dataclass

from purepose.files.bop import MM, BopDataset


@dataclass(frozen=True)
class ScoringRules:
    """ADD-S replaces ADD for `add_s_ids`, or if that is empty wherever `models_info.json` lists a symmetry.
    `occlusion_tolerance` is VSD's, in metres."""

    name: str
    add_s_ids: tuple[int, ...] = ()
    occlusion_tolerance: float = 0.015

    def describe(self) -> str:
        objects = ", ".join(map(str, self.add_s_ids)) or "with a symmetry in models_info.json"
        return (
            f"Scored with --rules {self.name}: ADD-S for objects {objects}; "
            f"VSD's occlusion tolerance is {self.occlusion_tolerance / MM:g} mm."
        )


RULES = {
    rules.name: rules
    for rules in (
        ScoringRules("bop"),
        ScoringRules("itodd", occlusion_tolerance=0.005),
        ScoringRules("tless", add_s_ids=tuple(range(1, 31))),
        ScoringRules("ycbv", add_s_ids=(13, 16, 19, 20, 21)),
    )
}


def select_rules(dataset: BopDataset, name: str | None = None) -> ScoringRules:
    """Return the rules `name`. The default is those that the dataset's directory, or the symlink to it, is
    named after, or else "bop"."""
    if name is not None:
        return RULES[name]
    return RULES.get(dataset.root.name.lower()) or RULES.get(dataset.name) or RULES["bop"]
