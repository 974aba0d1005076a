"""YAML files, read strictly: a repeated key is an error rather than a silent loss."""

import re
from pathlib import Path
from typing import Any

import yaml

from flstream.errors import FlstreamError

MAX_BYTES = 1 << 20
MAX_NODES = 200_000


class _Loader(yaml.SafeLoader):
    """Leaves every scalar but null and plain integers as text, for the schema to interpret.

    YAML's own guesses would turn the password 0123 into 83, and the camera name `no` into False.
    """

    yaml_implicit_resolvers = {
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:int", re.compile(r"^(0|-?[1-9][0-9]{0,17})$"), list("-0123456789")
)


def _check_tree(root: yaml.Node, path: Path) -> None:
    pending, count = [root], 0
    while pending:
        node, count = pending.pop(), count + 1
        if count > MAX_NODES:
            raise FlstreamError(f"{path} has more than {MAX_NODES} values once its aliases are expanded")
        if isinstance(node, yaml.SequenceNode):
            pending += node.value
        elif isinstance(node, yaml.MappingNode):
            keys = set()
            for key, value in node.value:
                if isinstance(key, yaml.ScalarNode):
                    if key.value in keys:
                        raise FlstreamError(
                            f"{path}, line {key.start_mark.line + 1}: {key.value!r} is given twice"
                        )
                    keys.add(key.value)
                pending += key, value


def read_yaml(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise FlstreamError(f"{path} is larger than the limit of {MAX_BYTES >> 20} MB")
        loader = _Loader(data)
        if (root := loader.get_single_node()) is None:
            return None
        _check_tree(root, path)
        return loader.construct_document(root)
    except OSError as error:
        raise FlstreamError(f"cannot read {path}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        # The error's own text quotes the line, which may hold a password.
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        problem = re.sub(r"""\s*(['"]).*\1""", "", error.problem or "")
        hint = (
            "indent with spaces, not tabs"
            if "'\\t'" in str(error.problem)
            else "check indentation and quotes"
        )
        raise FlstreamError(f"{path}, line {line}: not valid YAML ({problem}); {hint}") from None
    except yaml.YAMLError:
        raise FlstreamError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except (RecursionError, ValueError, KeyError, AttributeError):
        raise FlstreamError(f"{path} is nested too deeply, or has a malformed tagged value") from None
