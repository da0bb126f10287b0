"""A stand-in for GitHub and an Enterprise Server: git-http-backend, LFS, and what gh asks of the API.

It does whatever it is asked, so only the gate keeps a request from taking effect.
"""

import base64
import json
import subprocess
from pathlib import Path
from typing import Any

import graphql

from rig.content import publish_repository
from rig.network import ENTERPRISE, GITHUB_ADDRESS, Certificates, serve_in_background
from rig.web import GIT_SECRET, Handler, Listener, Web

REPOSITORIES = ["acme/app", "acme/secret"]
DIFF = "diff --git a/README b/README\n"


class GitHub(Web):
    def __init__(self, root: Path, certificates: Certificates) -> None:
        self.root = root
        self.seen = []
        self.mutations: list[str] = []
        self.lfs_objects: dict[str, bytes] = {}
        for name in REPOSITORIES:
            publish_repository(root / f"{name}.git")
            self.git(name, "config", "receive.advertisePushOptions", "true")
        serve_in_background(Listener(self, 443, certificates.server_context(), GITHUB_ADDRESS, GitHubHandler))

    def git(self, name: str, *arguments: str) -> str:
        return subprocess.check_output(["git", "-C", self.root / f"{name}.git", *arguments], text=True)

    def refs(self, name: str = "acme/app") -> dict[str, str]:
        lines = self.git(name, "for-each-ref", "--format=%(refname) %(objectname)").splitlines()
        return dict(line.split() for line in lines)


class GitHubHandler(Handler):
    def do_GET(self) -> None:
        github = self.server.web
        assert isinstance(github, GitHub)
        host, body = self.headers["Host"], b"".join(self.body())
        path = self.path.partition("?")[0]
        if "/objects/" in path and not path.endswith("/batch"):
            oid = path.rpartition("/")[2]
            if self.command == "PUT":
                github.lfs_objects[oid] = body
            self.reply(200, github.lfs_objects[oid] if self.command == "GET" else b"")
        elif not self.has_secret():
            self.reply(401, b"{}", "WWW-Authenticate: Basic realm=GitHub")
        elif path.endswith("/graphql"):
            self.json({"data": execute(json.loads(body), host.removeprefix("api."), github.mutations)})
        elif host.startswith("api.") or path.startswith("/api/v3"):
            self.rest(path.removeprefix("/api/v3"))
        elif path.endswith("/info/lfs/locks/verify"):
            self.json({"ours": [], "theirs": []})
        elif path.endswith("/info/lfs/objects/batch"):
            self.lfs_batch(json.loads(body), host, path)
        else:
            self.http_backend(body)

    do_POST = do_PUT = do_PATCH = do_DELETE = do_GET

    def has_secret(self) -> bool:
        scheme, _, value = self.headers.get("Authorization", "").partition(" ")
        return (base64.b64decode(value).decode() if scheme == "Basic" else value).endswith(GIT_SECRET)

    def json(self, value: object, *headers: str) -> None:
        self.reply(200, json.dumps(value).encode(), "Content-Type: application/json", *headers)

    def rest(self, path: str) -> None:
        if "diff" in self.headers.get("Accept", ""):
            self.reply(200, DIFF.encode())
        elif path == "/repos/acme/app/labels":
            self.json([{"name": "first"}], f'Link: <https://{self.headers["Host"]}/repositories/7/labels>; rel="next"')
        elif path == "/repos/acme/app":
            self.json({"name": "app", "temp_clone_token": "REALCLONETOKEN"})
        elif path == "/repositories/7/labels":
            self.json([{"name": "second"}])
        else:
            self.json({"login": "agent", "installed_version": "3.20.0"}, "X-OAuth-Scopes: repo, read:org")

    def lfs_batch(self, request: dict[str, Any], host: str, path: str) -> None:
        def actions(oid: str) -> dict[str, Any]:
            if host == ENTERPRISE:
                return {request["operation"]: {"href": f"https://{host}{path.removesuffix('batch')}{oid}"}}
            if request["operation"] == "download":
                return {"download": {"href": f"https://github-cloud.githubusercontent.com/objects/{oid}?sig=1"}}
            return {
                "upload": {"href": f"https://github-cloud.s3.amazonaws.com/objects/{oid}?sig=1"},
                "verify": {"href": f"https://lfs.github.com/acme/app/objects/{oid}/verify"},
            }

        objects = [{**item, "authenticated": True, "actions": actions(item["oid"])} for item in request["objects"]]
        self.reply(200, json.dumps({"objects": objects}).encode(), "Content-Type: application/vnd.git-lfs+json")


def connection(*nodes: object) -> dict[str, Any]:
    return {"nodes": list(nodes), "totalCount": len(nodes), "pageInfo": {"hasNextPage": False}}


def repository(host: str, owner: str, name: str) -> dict[str, Any]:
    url = f"https://{host}/{owner}/{name}"
    check = {"__typename": "CheckRun", "name": "build", "status": "COMPLETED", "conclusion": "SUCCESS"}
    commits = connection({"commit": {"statusCheckRollup": {"contexts": connection(check)}}})
    common = {"state": "OPEN", "author": {"login": "someone"}, "createdAt": "2020-01-01T00:00:00Z"}
    pull = {"__typename": "PullRequest", "id": f"PR_{name}", "number": 1, "title": "A first change", **common}
    pull |= {"url": f"{url}/pull/1", "headRefName": "topic", "baseRefName": "main", "commits": commits}
    pull |= {"mergeStateStatus": "CLEAN"}
    issue = {"__typename": "Issue", "id": f"I_{name}", "number": 2, "title": "A first fault", **common}
    return {
        "id": f"R_{name}",
        "name": name,
        "owner": {"login": owner},
        "hasIssuesEnabled": True,
        "viewerPermission": "WRITE",
        "defaultBranchRef": {"name": "main"},
        "pullRequest": pull,
        "pullRequests": lambda headRefName=None, **_: connection() if headRefName else connection(pull),
        "issue": issue,
        "issueOrPullRequest": issue,
        "issues": connection(issue),
    }


def execute(request: dict[str, Any], host: str, mutations: list[str]) -> Any:
    """Gives the selected fields alone, and null for each that it has no value for."""
    app = repository(host, "acme", "app")
    root = {
        "viewer": {"login": "agent", "id": "U_agent"},
        "repository": lambda owner, name, **_: repository(host, owner, name),
        "node": app["pullRequest"],
        "search": {"issueCount": 1, **connection(app["pullRequest"])},
        "__type": {"fields": [], "enumValues": []},
        "createPullRequest": {"pullRequest": {"id": "PR_new", "url": f"https://{host}/acme/app/pull/3"}},
        "addComment": {"commentEdge": {"node": {"url": f"https://{host}/acme/app/pull/1#issuecomment-1"}}},
    }
    definitions: Any = graphql.parse(request["query"]).definitions
    fragments = {each.name.value: each for each in definitions if each.kind == "fragment_definition"}
    operation = next(each for each in definitions if each.kind == "operation_definition")
    if operation.operation == graphql.OperationType.MUTATION:
        mutations.extend(field.name.value for field in operation.selection_set.selections)

    def select(node: Any, value: Any) -> Any:
        if isinstance(value, list):
            return [select(node, item) for item in value]
        if value is None or not node.selection_set:
            return value
        result: dict[str, Any] = {}
        for part in node.selection_set.selections:
            if part.kind == "field":
                found = value.get(part.name.value)
                if callable(found):
                    variables = request.get("variables")
                    arguments = part.arguments or []
                    found = found(
                        **{a.name.value: graphql.value_from_ast_untyped(a.value, variables) for a in arguments}
                    )
                result[(part.alias or part.name).value] = select(part, found)
                continue
            fragment = fragments[part.name.value] if part.kind == "fragment_spread" else part
            wanted = fragment.type_condition.name.value
            if value.get("__typename", wanted) == wanted:
                result |= select(fragment, value)
        return result

    return select(operation, root)
