"""The cost benchmark runs, and measures an exporter that it is given."""

import re
import subprocess
import sys

from support import needs

# For each scrape it runs a child, as an exporter that calls nvidia-smi does.
FORKING_EXPORTER = """
import http.server, subprocess, sys

class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        subprocess.run([sys.executable, "-c", "import time\\nwhile time.process_time() < 0.1: pass"])
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"# TYPE a gauge\\na 1\\nb 2\\n")

http.server.HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
"""


def test_another_exporter_is_measured_with_the_children_that_it_runs(tmp_path):
    needs.program("prometheus-node-exporter")
    (tmp_path / "exporter.py").write_text(FORKING_EXPORTER)
    peer = f"--peer={sys.executable} {tmp_path / 'exporter.py'} {{port}}"
    command = [sys.executable, "-m", "benchmarks.cost", peer, "--scrapes=2", "--scrape-interval=0"]

    result = subprocess.run(command, cwd=needs.REPOSITORY, capture_output=True, text=True, timeout=240)

    assert result.returncode == 0, result.stderr
    rows = re.findall(r"^ *(\S.*?) +([\d.]+)% .* (\d+) +[\d.]+ +[\d.]+ *$", result.stdout, re.MULTILINE)
    (_, _, dgx), (_, _, gb200), (_, node_exporter_cpu, _), (_, peer_cpu, theirs), _ = rows
    assert (int(dgx) > int(gb200) > 500, theirs) == (True, "2")
    assert float(peer_cpu) > float(node_exporter_cpu)
