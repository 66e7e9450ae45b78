from http.server import BaseHTTPRequestHandler, HTTPServer

values = {}


class Handler(BaseHTTPRequestHandler):
    def do_PUT(self):
        status = 204 if self.path in values else 201
        values[self.path] = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.reply(status)

    def do_GET(self):
        self.reply(200 if self.path in values else 404, values.get(self.path, b""))

    def do_DELETE(self):
        self.reply(404 if values.pop(self.path, None) is None else 204)

    def reply(self, status, body=b""):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body)


HTTPServer(("127.0.0.1", 8080), Handler).serve_forever()
