"""What a load balancer is told."""

from support.harness import role


def test_a_runtime_that_can_record_is_ready(install):
    leastwise = install(role("lead")).start()
    for path in ("/healthz", "/readyz", "/readyz"):
        assert leastwise.host.get(path).json() == {"ok": True}
