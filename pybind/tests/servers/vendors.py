"""Stand-ins for services that have no emulator: as much of each API as its own SDK needs."""

import json
from base64 import b64decode, b64encode
from hashlib import sha1
from urllib.parse import quote, unquote, urlsplit

from servers.web import Handler


class JsonHandler(Handler):
    def answer(self, value, status=200):
        self.reply(status, json.dumps(value).encode(), {"Content-Type": "application/json"})

    def files_below(self, path):
        folder = self.file(path)
        return sorted(str(it.relative_to(folder)) for it in folder.rglob("*") if it.is_file())


class Hub(JsonHandler):
    """The repository `owner/data`, whose files come through a redirect, as the Hub's do.

    The redirect is signed for the range that it was asked with, if there was one.
    """

    def route(self, asked):
        revision = unquote(self.path.partition("/resolve/")[2].partition("/")[0])
        wanted = self.headers["Range"] or ""
        resolve, api = f"/datasets/owner/data/resolve/{revision}/", "/api/datasets/owner/data/"
        action = asked.path.removeprefix(api).split("/")[0]
        if asked.query.get("range", "") not in ("", wanted):
            self.reply(403)
        elif asked.path.startswith("/cdn/"):
            self.serve_file(asked.path.removeprefix("/cdn/"))
        elif self.headers["Authorization"] != "Bearer dummy-token":
            self.reply(401)
        elif asked.path.startswith(resolve):
            size = self.file(asked.path.removeprefix(resolve)).stat().st_size
            linked = {"X-Linked-Size": size, "X-Linked-Etag": '"1"', "X-Repo-Commit": "0" * 40}
            moved = (
                f"{self.server.url}/cdn/{quote(asked.path.removeprefix(resolve))}?range={wanted}"
            )
            self.reply(302, headers={"Location": moved, **linked})
        elif action == "revision":
            self.answer({"id": "owner/data", "sha": "0" * 40})
        elif action == "tree":
            self.list_page(asked)
        elif action == "preupload":
            mode = {"uploadMode": "regular", "shouldIgnore": False}
            self.answer({"files": [{**it, **mode} for it in json.loads(self.body)["files"]]})
        elif action == "commit":
            for change in map(json.loads, self.body.splitlines()):
                if change["key"] == "file":
                    self.store(change["value"]["path"], b64decode(change["value"]["content"]))
                elif change["key"] == "deletedFile":
                    self.file(change["value"]["path"]).unlink()
            commit = f"datasets/owner/data/commit/{'0' * 40}"
            self.answer({"commitUrl": commit, "commitOid": "0" * 40})
        else:
            raise FileNotFoundError

    def list_page(self, asked):
        folder = unquote(urlsplit(self.path).path.partition("/tree/")[2].partition("/")[2])
        paths = [
            path for path in self.files_below("") if path.startswith(f"{folder}/" * bool(folder))
        ]
        first = int(asked.query.get("cursor", 0))
        page = [
            {"type": "file", "path": path, "size": len(data), "oid": sha1(data).hexdigest()}
            for path in paths[first : first + 5]
            for data in [self.file(path).read_bytes()]
        ]
        following = f"{self.server.url}{urlsplit(self.path).path}?recursive=true&cursor={first + 5}"
        headers = {"Link": f'<{following}>; rel="next"'} if paths[first + 5 :] else {}
        self.reply(200, json.dumps(page).encode(), {"Content-Type": "application/json", **headers})

    def not_found(self):
        self.reply(404, headers={"X-Error-Code": "EntryNotFound"})


class Oci(JsonHandler):
    """The bucket `bucket`, in the namespace `space`."""

    def route(self, asked):
        objects = "/n/space/b/bucket/o"
        if asked.path == "/n":
            self.answer("space")
        elif asked.path == objects:
            names = [it for it in self.files_below("") if it.startswith(asked.query["prefix"])]
            self.answer({"objects": [{"name": name} for name in names], "prefixes": []})
        else:
            self.serve_file(asked.path.removeprefix(objects))

    def not_found(self):
        self.answer({"code": "ObjectNotFound", "message": "no such object"}, 404)


class Databricks(JsonHandler):
    def route(self, asked):
        _, _, _, api, action, *rest = [*asked.path.split("/"), "", "", ""]
        path = "/" + "/".join(filter(None, rest))
        if asked.name == "databricks-config":
            self.answer({})
        elif (api, action) == ("fs", "files"):
            self.serve_file(path)
        elif (api, action) == ("fs", "directories"):
            entries = [(f"{path}/{it.name}", it.is_dir()) for it in self.file(path).iterdir()]
            self.answer({"contents": [{"path": at, "is_directory": it} for at, it in entries]})
        elif api == "dbfs":
            self.answer(self.dbfs(action, asked.query or json.loads(self.body)) or {})
        else:
            raise FileNotFoundError

    def dbfs(self, action, given):
        handles = vars(self.server).setdefault("handles", [])
        file = self.file(given.get("path") or handles[given["handle"]])

        def status(it):
            path = f"/{it.relative_to(self.server.root)}"
            return {"path": path, "is_dir": it.is_dir(), "file_size": it.stat().st_size}

        if action == "create":
            self.store(given["path"], b"")
            handles.append(given["path"])
            return {"handle": handles.index(given["path"])}
        if action == "add-block":
            with open(file, "ab") as out:
                out.write(b64decode(given["data"]))
        if action == "read":
            data = file.read_bytes()[int(given.get("offset", 0)) :][: int(given["length"])]
            return {"bytes_read": len(data), "data": b64encode(data).decode()}
        if action == "get-status":
            return status(file)
        if action == "list":
            return {"files": list(map(status, file.iterdir()))}
        if action == "delete":
            file.unlink(missing_ok=True)

    def not_found(self):
        self.answer({"error_code": "RESOURCE_DOES_NOT_EXIST", "message": "no such file"}, 404)
