"""A file server on the loopback address, which counts its bytes and can be made to misbehave."""

import json
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Lock
from urllib.parse import urlsplit


class Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = 'HTTP/1.1', True
    lock, requests = Lock(), 0

    def do_GET(self, body=True):
        url, rules = urlsplit(self.path), json.loads(Path('.rules').read_text())
        with self.lock:
            Handler.requests += 1
            fault = rules.get('fault') if Handler.requests % rules.get('every', 1) == 0 else None
        path = Path(url.path[1:])
        if url.query != rules.get('query', url.query):
            fault = 403
        if isinstance(fault, int) or not path.is_file():
            self.send_response(fault if isinstance(fault, int) else 404)
            self.send_header('Content-Length', '0')
            self.end_headers()
            return

        size, span = path.stat().st_size, re.findall(r'\d+', self.headers.get('Range', ''))
        start, end = (int(span[0]), min(size, int(span[1]) + 1)) if span else (0, size)
        self.send_response(206 if span else 200)
        self.send_header('Content-Range', f'bytes {start}-{end - 1}/{size}')
        self.send_header('Content-Length', str(end - start))
        self.send_header('Content-Type', 'image/tiff' if path.suffix else 'application/geo+json')
        self.end_headers()
        if body:
            with path.open('rb') as file, open('.sent', 'a') as sent:
                file.seek(start)
                print(end - start, file=sent, flush=True)
                self.wfile.write(file.read((end - start) // (2 if fault else 1)))
            time.sleep(30 * (fault == 'stall'))
            self.close_connection = bool(fault)

    def do_HEAD(self):
        self.do_GET(body=False)

    def log_message(self, *_):
        pass


class Server:
    def __init__(self, folder, port):
        self.folder, self.url = folder, f'http://127.0.0.1:{port}'

    def behave(self, **rules):
        """Set the `fault` (a status, drop or stall) of `every` nth request, or a needed `query`."""
        (self.folder / '.rules').write_text(json.dumps(rules))

    def sent(self):
        return sum(map(int, (self.folder / '.sent').read_text().split()))


@contextmanager
def serving(folder):
    """Serve from another process, since GDAL may hold the interpreter's lock while it waits."""
    folder.mkdir()
    how = {'cwd': folder, 'stdout': subprocess.PIPE, 'stderr': subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, __file__], **how) as child:
        try:
            server = Server(folder, int(child.stdout.readline()))
            server.behave()
            yield server
        finally:
            child.kill()


if __name__ == '__main__':
    with ThreadingHTTPServer(('127.0.0.1', 0), Handler) as httpd:
        print(httpd.server_port, flush=True)
        httpd.serve_forever()
