"""Who may talk to the studio."""

import http.client
import json
import re
from urllib.parse import urlsplit


def test_only_its_own_page_with_the_token_is_answered(launch, slide):
    def status(path, body=None, **headers):
        connection = http.client.HTTPConnection("127.0.0.1", parts.port)
        headers["Content-Type"] = "application/json"
        connection.request("POST" if body else "GET", path, body and json.dumps(body), headers)
        return connection.getresponse().status

    with launch(slide) as (address, _):
        assert re.fullmatch(r"http://127\.0\.0\.1:\d+/\?token=[\w-]{32}", address)
        token = f"?{(parts := urlsplit(address)).query}"
        for path in ("/", "/api/slides/0", "/api/slides/0/tiles/0/0/0", "/api/cohort"):
            assert [status(path + key) for key in (token, "", token + "x", "?token=%C3%A9")] == [
                200,
                403,
                403,
                403,
            ]
        assert status(f"/{token}", Host="localhost:9") == 200
        assert status(f"/{token}", Host=f"rebound.example:{parts.port}") == 403
        assert status(f"/api/classes{token}", {"name": "a"}, Origin="http://127.0.0.1:9") == 403
        assert status(f"/api/classes{token}", {"name": "a"}, Origin=f"http://{parts.netloc}") == 200
        for path in (
            "/api/slides/1",
            "/api/slides/-1",
            "/static/../app.py",
            "/api/slides/0/tiles/0/9/0",
        ):
            assert status(path + token) == 404
        assert status(f"/api/slides/0/strokes{token}", {"points": [], "number": 0}) == 400
    with launch(slide) as (again, _):
        assert urlsplit(again).query != parts.query
