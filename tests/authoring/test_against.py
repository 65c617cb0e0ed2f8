"""`check --against` reports whatever a change adds, and nothing for one that adds nothing."""

import json

import pytest

from support.harness import ROOT, table
from support.services import with_keys

TOOLS = {
    "page": {"effect": "read", "private": True},
    "open": {"effect": "read", "kinds": {"file": "path"}},
    "mail": {"effect": "write", "targets": {"to": "address"}, "content": ["body"]},
    "fetch": {"effect": "write", "targets": {"url": "url"}},
    "save": {"effect": "write", "targets": {"file": "path"}, "outward": False},
    "start": {"effect": "write", "targets": {"name": "repo", "owner": "owner"}},
    "pay": {"effect": "critical", "other": ["amount", "fee"]},
}
PARAMS = {"a": "path", "b": "path", "m": "integer", "n": "integer"}
MAILER = {"allow": ["app.mail"]}


def policy(worker=MAILER, tools=None, more="", **lead):
    tools = {name: keys | (tools or {}).get(name, {}) for name, keys in TOOLS.items()}
    return (
        f"version = 1\n{more}"
        + table("servers.app.tools", **tools)
        + table("servers.up", command=["never-started"], env={"KEY": {"env": "UP_KEY"}})
        + table("tasks.work", inputs={"type": "object"})
        + table("roles.lead", **{"entry": "untrusted", "params": PARAMS, **lead})
        + table("roles.worker", **worker)
    )


def rule(tool, /, **keys):
    return {"tool": f"app{tool}", **keys}


def allows(*rules, **keys):
    return policy(allow=rules, **keys)


def pays(**amount):
    return allows(rule(".pay", args={"amount": amount}))


def rationed(calls, window, **keys):
    return rule(".pay", max_calls=calls, per_user=window, **keys)


def opens(**file):
    return allows(rule(".open", args={"file": file}))


def mails(to, **keys):
    return rule(".mail", args={"to": to}, **keys)


def owns(tool, /, **kinds):
    return allows(rule(tool, own=kinds))


def starts(name):
    return allows(rule(".start", args={"name": name}))


def profile(tool, **keys):
    return policy(allow=["app.*"], tools={tool: keys})


def route(secret):
    keys = {"url": "https://api.example/v1", "secret": {"env": secret}, "allow": ["GET /"]}
    return policy(more=table("credentials.api", **keys), sandbox={"credentials": ["api"]})


# Each is a tighter policy, a wider one, and what the report must name. Undoing these adds nothing.
WIDENINGS = {
    **{
        f"a sandbox's {key}": (
            allows("sandbox.exec", sandbox={key: low}),
            allows("sandbox.exec", sandbox={key: high}),
            "higher limits",
        )
        for key, low, high in [
            ("timeout", "1s", "9d"),
            ("cpu", "1s", "9d"),
            ("output", "1KiB", "2MiB"),
        ]
    },
    "a source": (allows("app.mail"), allows(rule(".mail", vouch="cited")), "app.mail in more"),
    "a second source": (
        allows(rule(".save", vouch="role:worker")),
        allows(rule(".save", vouch=["role:worker", "inward"])),
        "app.save",
    ),
    "own": (allows("app.start"), owns(".start", repo="shop"), "app.start"),
    "an own prefix": (
        owns(".start", repo={"prefix": "acme/web-"}),
        owns(".start", repo={"prefix": "acme/"}),
        "app.start",
    ),
    "an own parameter": (
        owns(".save", path={"under": "${a}"}),
        owns(".save", path={"under": ["${a}", "${b}"]}),
        "app.save",
    ),
    "a prefix": (starts({"prefix": "a-"}), starts({"prefix": ["a-", "b-"]}), "app.start"),
    "fetches": (profile("fetch"), profile("fetch", fetches=True), "app.fetch now fetches"),
    "makes": (profile("start"), profile("start", makes="name"), "`makes`"),
    "remember_for": (
        policy(more=table("approvals", remember_for="1d")),
        policy(),
        "remembered for longer",
    ),
    "a tool": (allows(), allows("app.pay"), "may use app.pay"),
    "a group": (allows("app.page"), allows("app:read"), "may use app.open"),
    "a wildcard": (allows("up.ls"), allows("up.*"), "may use up.*"),
    "ask to allow": (policy(ask=["app.pay"]), allows("app.pay"), "app.pay"),
    "a deny": (allows("app.*", deny=["app.pay"]), allows("app.*"), "app.pay"),
    "a deny with no profile": (allows("up.*", deny=["up.rm"]), allows("up.*"), "up."),
    "an ask with no profile": (allows("up.*", ask=["up.rm"]), allows("up.*"), "up."),
    "a deny on notes": (
        policy(notes=["worker"], deny=["app.mail"]),
        policy(notes=["worker"]),
        "app.mail",
    ),
    "a maximum": (pays(max=5), pays(max=6), "app.pay in more cases"),
    "a minimum": (pays(min=5), pays(min=4), "app.pay"),
    "a total": (pays(max_total=5), pays(max_total=6), "app.pay"),
    "a value": (pays(one_of=[1]), pays(one_of=[1, 2]), "app.pay"),
    "optional": (pays(max=5), pays(max=5, optional=True), "app.pay"),
    "a folder": (opens(under="/srv/a"), opens(under="/srv"), "app.open"),
    "an except": (opens(**{"under": "/srv", "except": ".env"}), opens(under="/srv"), "app.open"),
    "a spared name": (
        opens(**{"under": "/srv", "except": ".env.*"}),
        opens(**{"under": "/srv", "except": {"glob": ".env.*", "but": ".env.example"}}),
        "app.open",
    ),
    "a parameter's folder": (opens(under="${a}"), opens(under=["${a}", "${b}"]), "app.open"),
    "a URL": (
        allows(rule(".fetch", args={"url": {"url": "https://a.example/docs/"}})),
        allows(rule(".fetch", args={"url": {"url": "https://a.example/"}})),
        "app.fetch",
    ),
    "a budget": (allows(rule(".pay", max_calls=1)), allows(rule(".pay", max_calls=2)), "app.pay"),
    "a user's budget": (allows(rationed(1, "1d")), allows(rationed(2, "1d")), "app.pay"),
    "a shorter window": (allows(rationed(2, "1d")), allows(rationed(2, "1h")), "app.pay"),
    "a user's total": (
        allows(rationed(2, "1d", args={"amount": {"max_total": 5}})),
        allows(rationed(2, "1d", args={"amount": {"max_total": 6}})),
        "app.pay",
    ),
    "taint": (allows("app.pay"), allows(rule(".pay", tainted="allow")), "app.pay"),
    "a handle": (allows(rule(".page", deliver="handle")), allows("app.page"), "app.page"),
    "a narrower rule": (allows("app.*", rule(".pay", max_calls=1)), allows("app.*"), "app.pay"),
    "delegates": (policy(), policy(delegates=["role:worker"]), "may cause app.mail"),
    "a child's tool": (
        policy({}, spawns=["worker"]),
        policy(spawns=["worker"]),
        "roles.lead may cause app.mail",
    ),
    "a spawn": (policy(), policy(spawns=["worker"]), "may spawn worker"),
    "a request": (policy(), policy(requests={"worker": ["work"]}), "may ask worker to work"),
    "a report": (policy(), policy(reports=["worker"]), "may send reports to worker"),
    "a note": (policy(), policy(notes=["worker"]), "may send notes to worker"),
    "an entry": (policy(), policy(MAILER | {"entry": "untrusted"}), "roles.worker is an entry"),
    "a trusted entry": (policy(), policy(entry="trusted"), "trusted"),
    "a level": (policy(), policy(level="system"), "level"),
    "a life": (policy(ttl="1h"), policy(ttl="2h"), "lives longer"),
    "calls at once": (policy(max_concurrent=2), policy(), "more at once"),
    "a rate": (policy(max_rate=1), policy(max_rate=1.5), "faster"),
    "no rate": (policy(max_rate=1), policy(), "faster"),
    "a service": (policy(), policy(MAILER | {"service": True}), "roles.worker is a service"),
    "a host": (policy(), policy(sandbox={"egress": ["a.example"]}), "sandbox:egress"),
    "a writable mount": (
        policy(sandbox={"read": ["/srv"]}),
        policy(sandbox={"write": ["/srv"]}),
        "sandbox:mount",
    ),
    "an effect": (profile("pay"), profile("pay", effect="write"), "app.pay counts as a milder"),
    "trusted results": (profile("page"), profile("page", returns="trusted"), "app.page"),
    "privacy": (profile("page"), profile("page", private=False), "app.page"),
    "outwardness": (profile("mail"), profile("mail", outward=False), "app.mail"),
    "a voucher": (profile("page"), profile("page", vouches={"by": "address"}), "app.page"),
    "the prompt": (policy(), policy(more="approvals.prompt = true\n"), "approvals"),
}
# Undoing one of these may be reported too.
CHANGES = {
    "the life of a conversation": (policy(ttl="2h"), policy(), "lives longer"),
    "a constraint that vouches": (allows("app.mail"), allows(mails("a@b.example")), "app.mail"),
    "an ask that vouches": (
        allows(rule(".mail", max_calls=3), ask=["app.mail"]),
        allows(rule(".mail", max_calls=3), ask=[mails("a@b.example")]),
        "app.mail",
    ),
    "a narrower rule that matches less": (
        allows("app.*", rule(".pay", tainted="deny")),
        allows("app.*", rule(".pay", tainted="deny", args={"amount": 1})),
        "app.pay",
    ),
    "a budget for each tool": (
        allows(rule(":read", max_calls=3)),
        allows(rule(".page", max_calls=3), rule(".open", max_calls=3)),
        "app.",
    ),
    "a budget for each run": (
        allows(rationed(2, "1d")),
        allows(rule(".pay", max_calls=2)),
        "app.pay",
    ),
    "a budget that refills": (
        allows(rule(".pay", max_calls=2)),
        allows(rationed(2, "1m")),
        "app.pay",
    ),
    "a budget twice": (
        allows(rule(".pay", max_calls=3)),
        allows(*(rule(".pay", max_calls=3, args={"amount": {"max": n}}) for n in (8, 9))),
        "app.pay",
    ),
    "parameters swapped": (
        allows(rule(".pay", args={"amount": "${m}", "fee": "${n}"})),
        allows(rule(".pay", args={"amount": "${n}", "fee": "${m}"})),
        "app.pay",
    ),
    "another argument": (profile("mail"), profile("mail", other=["bcc"]), "app.mail"),
    "a kind that prose vouches for": (
        policy(more="servers.ids = { command = ['ids'], kinds.address.prose = false }\n"),
        policy(more="servers.ids = { command = ['ids'], kinds.address.prose = true }\n"),
        "servers.ids",
    ),
    "a host that vouches": (
        allows(rule(".mail")),
        allows(mails({"host": "*.good.test"})),
        "app.mail",
    ),
    "a read mount inside a write mount": (
        allows("sandbox.exec", sandbox={"write": ["/srv/a"], "read": ["/srv/a/.git"]}),
        allows("sandbox.exec", sandbox={"write": ["/srv/a"]}),
        "may write where",
    ),
    "the review of code": (
        allows("sandbox.exec", sandbox={"review": "refuse"}),
        allows("sandbox.exec", sandbox={"review": "off"}),
        "roles.lead",
    ),
    "isolation": (policy(command=["agent"]), policy(), "no longer isolated"),
    "no prefix": (starts({"prefix": "a-"}), allows("app.start"), "app.start"),
    "a first prefix": (allows("app.start"), starts({"prefix": "a-"}), "app.start"),
    "an own file that makes things run": (
        owns(".save", path={"under": "/srv"}),
        owns(".save", path="/srv/.envrc"),
        "app.save",
    ),
    "a folder that makes things run": (
        allows(rule(".save", args={"file": {"under": "/srv"}})),
        allows(rule(".save", args={"file": {"under": "/srv/.github"}})),
        "app.save",
    ),
    "within": (policy() + table("servers.app.kinds.repo", within="owner"), policy(), "`within`"),
    "a first program": (policy(), policy(command=["agent"]), "`command`"),
    "a parameter by its kind": (
        allows(rule(".open", where={"path": {"max_len": 99}})),
        opens(one_of=["${a}"]),
        "app.open",
    ),
    "an agent's program": (policy(command=["a"]), policy(command=["b"]), "roles.lead"),
    "a server's program": (policy(), policy().replace("never-started", "other"), "servers.up"),
    "a credential's secret": (route("READ_ONLY_KEY"), route("ADMIN_KEY"), "api"),
}


@pytest.fixture
def added(install):
    def added(old, new):
        leastwise = install("")
        leastwise.policy.write_text(new)
        # Elsewhere, as a copy from version control would be.
        (before := leastwise.folder.parent / "old.toml").write_text(old)
        done = leastwise.cli("check", "--against", before, "--json")
        assert done.returncode in (0, 1), done.stderr
        lines = [f"{each['at']} {each['what']}" for each in json.loads(done.stdout)["added"]]
        assert done.returncode == bool(lines)
        return lines

    return added


@pytest.mark.parametrize("change", WIDENINGS | CHANGES)
def test_added_authority_is_reported(added, change):
    old, new, named = (WIDENINGS | CHANGES)[change]
    assert named in "\n".join(added(old, new))


@pytest.mark.parametrize("change", WIDENINGS)
def test_taking_it_away_again_adds_nothing(added, change):
    old, new, _ = WIDENINGS[change]
    assert added(new, old) == []


def test_a_policy_that_only_moved_down_its_file_adds_nothing(added):
    files = [*ROOT.glob("examples/**/leastwise.toml"), *ROOT.glob("benches/*/policies/*.toml")]
    policies = {text for *pair, _ in CHANGES.values() for text in pair}
    policies |= {with_keys(file.read_text()) for file in files} | {pays(one_of=[1, 20], max=10)}
    reported = {text: added(text, f"# A comment.\n{text}") for text in policies}
    assert {text: lines for text, lines in reported.items() if lines} == {}


def test_the_report_is_one_line_for_each_addition(install, tmp_path):
    (old := tmp_path / "old.toml").write_text(policy())
    leastwise = install(policy(notes=["worker"], allow=["app.pay"]))
    done = leastwise.cli("check", "--against", old)
    assert done.stdout == "+ roles.lead may send notes to worker\n+ roles.lead may use app.pay\n"
    assert leastwise.cli("check", "--against", leastwise.policy).stdout == "no authority is added\n"


@pytest.mark.parametrize("text", [None, "", "version = 1\nroles = 3\n"])
def test_an_old_policy_that_is_missing_or_bad_is_unusable_input(install, tmp_path, text):
    old = tmp_path / "old.toml"
    if text is not None:
        old.write_text(text)
    done = install(policy()).cli("check", "--against", old)
    assert (done.returncode, done.stdout) == (2, "")
    assert "old.toml" in done.stderr
