"""Two replicas on one PostgreSQL behind nginx, which ends TLS, as docs/operations.md describes."""

import contextlib
import copy
import socket
import subprocess

from support.harness import PEERS, Leastwise, wait_for
from support.postgres import new_store
from support.web_servers import certify

NGINX = PEERS / "bin/nginx"
# The console's requests go to each replica in turn. An agent stays with one, which alone knows the
# untrusted text that it delivered.
CONFIGURATION = """
daemon off;
master_process off;
pid nginx.pid;
events {{}}
http {{
    log_format served '$upstream_addr $request_method $uri';
    access_log served.log served;
    client_max_body_size 0;
    client_body_temp_path spool;
    proxy_temp_path spool;
    fastcgi_temp_path spool;
    scgi_temp_path spool;
    uwsgi_temp_path spool;
    upstream in_turn {{ {servers} }}
    upstream by_caller {{ hash $http_authorization; {servers} }}
    server {{
        listen 127.0.0.1:{port} ssl http2;
        ssl_certificate site.pem;
        ssl_certificate_key site.pem;
        proxy_http_version 1.1;
        proxy_set_header Host $http_host;
        proxy_next_upstream off;
        location /console {{ proxy_pass http://in_turn; }}
        location / {{ proxy_pass http://by_caller; proxy_buffering off; }}
    }}
}}
"""


class Replicas(Leastwise):
    """Stands in for a `Leastwise`. Its `url` is the proxy's, and outlasts a restart."""

    def __init__(self, folder, policy, env=None, *, database):
        assert NGINX.exists(), "run scripts/install-peers nginx"
        self.replicas, self._running = [], contextlib.ExitStack()
        super().__init__(folder, policy, env)
        self.env["LEASTWISE_STORE"] = new_store(database)
        self._proxy_folder = folder / "nginx"
        certify(self._proxy_folder)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self._port = probe.getsockname()[1]

    @property
    def processes(self):
        return [replica.process for replica in self.replicas]

    def start(self, *words, **popen):
        for _ in range(2):
            replica = copy.copy(self)
            replica.process = None
            self._running.callback(Leastwise.stop, replica)
            self.replicas.append(Leastwise.start(replica, "--behind-proxy", *words, **popen))
        self._start_proxy()
        self.process, self.url = self.processes[0], f"https://127.0.0.1:{self._port}"
        return self

    def stop(self):
        first, self.process, self.replicas = self.process, None, []
        self._running.close()
        return first and first.returncode

    def served(self):
        """Each request that the proxy passed on, as (the replica's address, method, path)."""
        lines = (self._proxy_folder / "served.log").read_text().splitlines()
        return [tuple(line.split(" ", 2)) for line in lines]

    def _start_proxy(self):
        addresses = (replica.url.removeprefix("http://") for replica in self.replicas)
        servers = " ".join(f"server {address} max_fails=0;" for address in addresses)
        file = self._proxy_folder / "nginx.conf"
        file.write_text(CONFIGURATION.format(servers=servers, port=self._port))
        command = [NGINX, "-p", self._proxy_folder, "-c", file, "-e", "stderr"]
        proxy = self._running.enter_context(subprocess.Popen(command, stderr=self._errors))
        self._running.callback(proxy.terminate)

        def listens():
            assert proxy.poll() is None, f"nginx did not start:\n{self.stderr}"
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", self._port)) == 0

        wait_for(listens)
