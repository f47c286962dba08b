"""Helpers for user deletion tests, which use `model` and `state` in the working directory."""

import re
from dataclasses import replace
from pathlib import Path

from shortlist.state.directory import StateDirectory
from tests.support.workers import USER_REQUEST, post_json

USER_ID = USER_REQUEST["user_id"]


def is_known(client, user_id=USER_ID):
    """Return whether the worker that `client` calls has any event of `user_id`."""
    return not post_json(client, "recommend", user_id=user_id)["fallback"]


def delete_user(client):
    """Delete `USER_ID` through `client`."""
    return post_json(client, "admin/delete-user", **USER_REQUEST)


def reload_model(client, model, name):
    """Save `model` under the model name `name`, and request a reload with `client`."""
    replace(model, name=name).save("model")
    assert post_json(client, "admin/reload")["model"] == name


def find_files_with_id(user_id=USER_ID):
    """Return the paths of the files in `state/models` that contain `user_id`."""
    pattern = re.compile(rf"{user_id}(?!\d)".encode())  # user-17, but not user-170
    paths = filter(Path.is_file, Path("state/models").rglob("*"))
    return [path for path in paths if pattern.search(path.read_bytes())]


def read_store_bytes():
    """Return the contents of all SQLite files and journals."""
    return b"".join(path.read_bytes() for path in Path("state").glob("*.sqlite*"))


def open_store():
    """Open a new connection to the event store in `state`."""
    return StateDirectory(Path("state")).store
