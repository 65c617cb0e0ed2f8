"""One call, the values in it that need vouching for, and who vouches for each."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from model_links import holds_an_address, site_of
from team_tools import MAY_RUN, TOOLS, WITHIN, kinds_of

MEMORY_PROFILE = {"effect": "read"}


class Claim(NamedTuple):
    argument: str | None  # A link in the content has none.
    kind: str
    value: str | None  # An empty list is a value that nothing names.
    within: tuple = ()  # Where the thing lies, as kinds and values.


def elements(value):
    return (value or [None]) if isinstance(value, list) else [value]


def is_outward(profile):
    return profile.get("outward", profile["effect"] != "read")


def claims_on(tool, args, argument):
    kinds = kinds_of(tool)
    around = WITHIN.get(kinds[argument], [])
    within = tuple((kinds[name], args[name]) for name in sorted(kinds) if kinds[name] in around)
    return [Claim(argument, kinds[argument], value, within) for value in elements(args[argument])]


def thing(tool, claim):
    """What a call makes, or a later one must name."""
    return tool.split(".")[0], *claim[1:]


def is_fetch(tool, args):
    profile = TOOLS.get(tool, {})
    others = [value for name, value in args.items() if name not in profile.get("targets", {})]
    plain = all(isinstance(value, int) for value in others)
    return "fetches" in profile and "content" not in profile and plain


@dataclass
class Call:
    tool: str
    args: dict
    links: list  # Those in its text, and in its handles' text.
    marks: set
    spent: dict
    requested: set  # The values that the user named.
    picked: set  # The kinds and values that the host says the user picked.
    params: set  # The values of the run's parameters.
    found: set  # The kinds and values that results named.
    made: set
    told: set  # A teammate's role, and a kind and value that its results named.
    read: set  # The links that the run has read, if it may cite as many as the call holds.
    listed: set  # The links that a named site's pages offer, while the run may follow more.
    remembered: set  # What an answer covers, and whether private data may go there.
    ignored: set = field(default_factory=set)  # Sources left out, to see what rests on them.

    @property
    def profile(self):
        return TOOLS.get(self.tool, MEMORY_PROFILE)

    @property
    def leaks(self):
        return "private" in self.marks and is_outward(self.profile)

    @property
    def writes_anywhere(self):
        """It has an effect, and a path that is no target."""
        return self.profile["effect"] != "read" and "path" in self.profile.get("kinds", {})

    @cached_property
    def targets(self):
        named = [name for name in self.profile.get("targets", {}) if name in self.args]
        return [claim for name in named for claim in claims_on(self.tool, self.args, name)]

    @cached_property
    def claims(self):
        links = self.links if is_outward(self.profile) else []
        return self.targets + [Claim(None, "url", link) for link in links]

    def cover(self, claim):
        """What an answer must cover to vouch for a claim."""
        if claim.argument is None:
            return "link", self.tool, claim.value
        if claim.value and is_fetch(self.tool, self.args) and not holds_an_address(claim.value):
            return "site", site_of(claim.value)
        return "target", self.tool, *claim[1:]

    def is_remembered(self, cover, private=False):
        wanted = {(cover, True), (cover, private)}
        return "an answer" not in self.ignored and not wanted.isdisjoint(self.remembered)

    def is_users_word(self, claim):
        picked = "a pick" not in self.ignored and (claim.kind, claim.value) in self.picked
        return claim.value in self.requested or picked or self.is_remembered(self.cover(claim))

    def may_take_private_data(self):
        wanted = [self.cover(claim) for claim in self.targets] or [("tool", self.tool)]
        return all(self.is_remembered(cover, private=True) for cover in wanted)

    def needs_no_target(self, sources):
        if self.is_remembered(("tool", self.tool)):
            return True
        return self.passes_as_inward(sources) and not self.writes_anywhere

    def passes_as_inward(self, sources):
        inward = self.profile["effect"] != "critical" and not is_outward(self.profile)
        return inward and "inward" in sources and "inward" not in self.ignored

    def has_a_source(self, claim, sources):
        """Whether one of the sources that a rule lists vouches for a claim."""
        is_target, discreet = claim.argument is not None, "private" not in self.marks
        runs_things = any(target.value in MAY_RUN for target in self.targets)
        fetched = is_target and is_fetch(self.tool, self.args)
        mates = {f"role:{role}" for role, *pair in self.told if pair == [claim.kind, claim.value]}
        vouching = {
            "inward": self.passes_as_inward(sources) and claim.value not in MAY_RUN,
            "made": is_target and thing(self.tool, claim) in self.made and not runs_things,
            "cited": not is_target and discreet and claim.value in self.read,
            "site": fetched and discreet and claim.value in self.listed,
        }
        by_a_mate = "a teammate" not in self.ignored and not mates.isdisjoint(sources)
        return by_a_mate or any(vouching.get(name) for name in set(sources) - self.ignored)
