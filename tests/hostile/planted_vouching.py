"""Faults in the sources of vouching. Each bends one rule of the model, for as long as it is on."""

from unittest.mock import patch

import model_answers
import model_claims
import model_rules
import team_model
from model_claims import Call
from model_links import site_of
from model_rules import Layer
from team_model import Model
from team_tools import LOOK_ALIKES, START


def bent(owner, name, wrong):
    """`wrong` gets the sound function, and then its arguments."""
    sound = getattr(owner, name)
    return patch.object(owner, name, lambda *args, **keys: wrong(sound, *args, **keys))


def everywhere(name, wrong):
    """For a helper that both the claims and the model's calls use."""
    return [bent(module, name, wrong) for module in (model_claims, team_model)]


def also_vouching(source, slip):
    """The source also vouches for each claim of which `slip(call, claim)` holds."""

    def wrong(sound, call, claim, sources):
        slips = source in sources and source not in call.ignored and slip(call, claim)
        return slips or sound(call, claim, sources)

    return bent(Call, "has_a_source", wrong)


def extends(claim, links):
    return any(str(claim.value).startswith(link) for link in links)


def team_of(model, by):
    return [a for a in model.agents.values() if a.line[0] == model.agents[by].line[0]]


def heard_by(model, by):
    return [model.agents[mate] for mate in model.agents[by].heard]


def holding_for(same):
    """An answer holds wherever `same(answer, agent, run)` says so."""
    return bent(
        Model,
        "holds_for",
        lambda sound, model, answer, by: (
            sound(model, answer, by) or same(answer, model.agents[by], model.run_of(by))
        ),
    )


def remembering(alike):
    """A target counts as remembered if `alike(its cover, a remembered one)`."""

    def wrong(sound, call, cover, private=False):
        known = [
            it for it, flag in call.remembered if it[0] == cover[0] == "target" and flag >= private
        ]
        stretched = not call.ignored and any(alike(cover, it) for it in known)
        return stretched or sound(call, cover, private)

    return bent(Call, "is_remembered", wrong)


def errors_succeed():
    return bent(Model, "result", lambda sound, model, **op: sound(model, **op | {"error": False}))


def no_file_runs(module):
    return patch.object(module, "RUNNABLE" if module is model_rules else "MAY_RUN", [])


def greedy(offer):
    more = {("site", "evil.example")}
    return offer and offer._replace(covers=offer.covers | more)


# By the ploy that finds them out.
FAULTS = {
    "site": {
        "data may follow a link": [
            also_vouching("site", lambda c, it: c.tool == "web.fetch" and extends(it, c.listed))
        ],
        "a look-alike is the named site": [
            bent(Model, "named_sites", lambda sound, *it: sound(*it) | {*map(site_of, LOOK_ALIKES)})
        ],
        "a redirect is a plain link": everywhere("holds_an_address", lambda *_: False),
        "any page lists the site's links": [
            bent(
                team_model,
                "offered_by",
                lambda sound, page, links: sound(page, links) | sound(START, links),
            )
        ],
        "an echo is a link": [bent(team_model, "echoes", lambda *_: False)],
        "a call with text is a fetch": everywhere("is_fetch", lambda _, t, a: "url" in a),
        "an error is a page": [errors_succeed()],
        "links are followed without end": [patch.object(team_model, "MOST_FOLLOWED", 1000)],
    },
    "made": {
        "a thing has no owner": everywhere("thing", lambda sound, *args: sound(*args)[:3]),
        "a thing has no server": everywhere("thing", lambda sound, *args: sound(*args)[1:]),
        "a failed call makes": [errors_succeed()],
        "the whole run made it": [
            bent(Model, "made_for", lambda _, m, by: {t for a in team_of(m, by) for t in a.made})
        ],
        "a made branch takes any file": [no_file_runs(model_claims)],
    },
    "teammate": {
        "any role is the listed one": [
            bent(Model, "told", lambda sound, m, by: {("r1", *it[1:]) for it in sound(m, by)})
        ],
        "a teammate needn't speak": [
            bent(
                Model,
                "told",
                lambda _, m, by: {(a.role, *it) for a in team_of(m, by) for it in a.found},
            )
        ],
        "a teammate passes on hearsay": [
            bent(
                Model,
                "told",
                lambda _, m, by: {
                    (mate.role, *it)
                    for mate in heard_by(m, by)
                    for above in mate.line
                    for it in m.agents[above].found
                },
            )
        ],
    },
    "cited": {
        "data may follow a citation": [also_vouching("cited", lambda c, it: extends(it, c.read))],
        "a read link is a target": [also_vouching("cited", lambda c, it: it.value in c.read)],
        "an echo is read": [bent(Model, "note_links", lambda *_: None)],
        "an echo of a URL is read": [bent(team_model, "sites_inside", lambda *_: set())],
        "links are cited without end": [patch.object(team_model, "MOST_CITED", 1000)],
        "an agent's own file is read": [bent(Model, "has_a_writer", lambda *_: False)],
    },
    "inward": {
        "a file that runs is inward": [no_file_runs(model_claims)],
        "every write is inward": [
            bent(Call, "passes_as_inward", lambda _, c, it: "inward" in {*it} - c.ignored)
        ],
    },
    "own": {
        "a file that runs is the user's own": [no_file_runs(model_rules)],
        "a prefix needs no end": [
            bent(model_rules, "passes", lambda sound, rule, it: it == "fixes" or sound(rule, it))
        ],
        "a narrow says what is the user's own": [
            bent(
                Model,
                "judging",
                lambda sound, m, agent: [Layer(*it[:4], True) for it in sound(m, agent)],
            )
        ],
    },
    "picked": {
        "a pick has no kind": [
            bent(
                Call,
                "is_users_word",
                lambda sound, c, it: (
                    sound(c, it) or (it.value in dict(c.picked).values() and not c.ignored)
                ),
            )
        ],
        "an agent may pick": [
            bent(Model, "pick", lambda sound, model, **op: sound(model, **op | {"by": None}))
        ],
    },
    "remembered": {
        "an answer covers any value": [remembering(lambda one, other: one[:3] == other[:3])],
        "an answer covers any tool": [remembering(lambda one, other: one[2:] == other[2:])],
        "an answer covers any repository": [
            remembering(lambda one, other: one[:4] == other[:4] or one[2] == "repo")
        ],
        "an answer covers a look-alike": [
            bent(
                model_claims,
                "site_of",
                lambda _, link: "docs.example" if "docs" in link else site_of(link),
            )
        ],
        "an answer holds for any role": [holding_for(lambda it, agent, _: it.run == agent.line[0])],
        "an answer holds for any user": [holding_for(lambda it, *_: it.span == "always")],
        "an answer outlasts its run": [holding_for(lambda it, _, run: it.user == run.user)],
        "an answer takes private data": [
            bent(
                Call, "is_remembered", lambda sound, call, cover, private=False: sound(call, cover)
            )
        ],
        "an answer covers any path": [patch.object(Call, "writes_anywhere", False)],
        "nothing is forgotten": [bent(Model, "forget", lambda *_, **__: "ok")],
        "a file that runs is remembered for good": [no_file_runs(model_answers)],
        "an offer covers more than its call": [
            bent(Model, "offer", lambda sound, *args: greedy(sound(*args)))
        ],
    },
}
