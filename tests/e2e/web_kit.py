"""A web server on loopback whose answers a test writes itself."""

import contextlib
import http.server
import shutil
import ssl
import subprocess
import threading
import time
import urllib.parse

import pytest


class Web(contextlib.AbstractContextManager):
    """`routes` maps a path to a function of the request. Other paths are files in `folder`."""

    def __init__(self, folder, tls=None):
        self.routes, self.requests = {}, []
        web = self

        class Handler(http.server.SimpleHTTPRequestHandler):
            def __init__(self, *arguments):
                super().__init__(*arguments, directory=folder)

            def do_GET(self):
                web.requests.append(self)
                with contextlib.suppress(OSError):
                    web.routes.get(urllib.parse.urlsplit(self.path).path, Handler.send_file)(self)

            def send_file(self):
                super().do_GET()

            def log_message(self, *_):
                pass

        class Server(http.server.ThreadingHTTPServer):
            request_queue_size = 256

        self.server = Server(("127.0.0.1", 0), Handler)
        if tls:
            self.server.socket = tls.wrap_socket(self.server.socket, server_side=True)
        self.address = f"127.0.0.1:{self.server.server_port}"
        self.url = f"{'https' if tls else 'http'}://{self.address}"
        threading.Thread(target=self.server.serve_forever, args=(0.02,)).start()

    def __exit__(self, *_):
        self.server.shutdown()
        self.server.server_close()


def head(request, *fields):
    request.wfile.write("\r\n".join(["HTTP/1.1 200 OK", "Connection: close", *fields, "", ""]).encode())


def sized(data, sent=None):
    """States the length, and sends all of it or only the first `sent` bytes."""

    def answer(request):
        head(request, f"Content-Length: {len(data)}")
        request.wfile.write(data[:sent])

    return answer


def chunked(data, size=700):
    def answer(request):
        head(request, "Transfer-Encoding: chunked")
        for chunk in [*(data[at : at + size] for at in range(0, len(data), size)), b""]:
            request.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))

    return answer


def streamed(parts, pause=0.0, kind="application/octet-stream"):
    """States no length, and waits after each of `parts()`."""

    def answer(request):
        head(request, f"Content-Type: {kind}")
        for part in parts():
            request.wfile.write(part)
            time.sleep(pause)

    return answer


def certificate(folder, name):
    if not shutil.which("openssl"):
        pytest.skip("the openssl program is not installed")
    kind = "IP" if name[0].isdigit() else "DNS"
    request = f"req -x509 -newkey rsa:2048 -nodes -subj /CN={name} -addext subjectAltName={kind}:{name}"
    paths = folder / f"{name}.crt", folder / f"{name}.key"
    subprocess.run(
        ["openssl", *request.split(), "-out", paths[0], "-keyout", paths[1]], check=True, capture_output=True
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.load_cert_chain(*paths)
    return context, paths[0]
