"""What one module's source says, without running it."""

import ast
import importlib.util
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

from retentia.orchestration.digests import digest_value
from retentia.orchestration.errors import UsageError

EVERY = "*"
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_DOCSTRING = "__doc__"


@dataclass(frozen=True, eq=False)
class Module:
    source: bytes = field(repr=False)
    tree: ast.Module
    package: str

    @cached_property
    def digest(self) -> str:
        """Comments, layout and docstrings do not count."""
        return digest_value(_shape(self.tree))

    @cached_property
    def imports(self) -> frozenset[str]:
        """Candidates: `from a import b` gives both a and a.b."""
        return frozenset(name for _, _, names in self._imports() for name in names)

    @cached_property
    def docstrings(self) -> dict[str, list[str]]:
        """By the name of what is defined. The module's own is under ""."""
        found: dict[str, list[str]] = {}
        for node in ast.walk(self.tree):
            if isinstance(node, (*_DEFINITIONS, ast.Module)):
                text = ast.get_docstring(node, clean=False) or ""
                found.setdefault(getattr(node, "name", ""), []).append(text)
        return found

    @cached_property
    def reads_docstrings(self) -> frozenset[str]:
        """The names whose `__doc__` it takes. Where that is a variable, it may be `EVERY` one."""
        if _DOCSTRING.encode() not in self.source:
            return frozenset()
        nodes, wanted = list(ast.walk(self.tree)), set()
        variables = {x.id for x in nodes if isinstance(x, ast.Name) and type(x.ctx) is ast.Store}
        variables |= {x.arg for x in nodes if isinstance(x, ast.arg)}
        variables |= {x.asname for x in nodes if isinstance(x, ast.alias) and x.asname}
        for node in nodes:
            match node:
                case ast.Attribute(attr="__doc__", value=ast.Name(id=name)):
                    wanted.add(EVERY if name in variables else name)
                case ast.Attribute(attr="__doc__") | ast.Constant(value="__doc__"):
                    wanted.add(EVERY)
                case ast.alias(name="__doc__"):
                    wanted.add(EVERY)
                case ast.Name(id="__doc__"):
                    wanted.add("")
        return frozenset(wanted)

    @cached_property
    def texts(self) -> str:
        """Its text constants, a line each. A hole in an f-string is `{}`."""
        nodes = list(ast.walk(self.tree))
        skipped = {id(x.value) for x in nodes if isinstance(x, ast.Expr)}
        found = []
        for node in nodes:
            if isinstance(node, ast.JoinedStr):
                pieces = (x.value if isinstance(x, ast.Constant) else "{}" for x in node.values)
                found.append("".join(map(str, pieces)))
            elif isinstance(node, ast.Constant) and id(node) not in skipped:
                value = node.value
                text = value.decode(errors="replace") if isinstance(value, bytes) else value
                found += [text] if isinstance(text, str) else []
        return "\n".join(found)

    @cached_property
    def patches(self) -> frozenset[str]:
        """The dotted names that it assigns to in what it imports, such as `json.dumps`."""
        bound = {alias: target for alias, target, _ in self._imports()}
        found = set()
        for node in ast.walk(self.tree):
            match node:
                case ast.Attribute(ctx=ast.Store() | ast.Del()):
                    written = ast.unparse(node)
                case ast.Call(ast.Name("setattr"), [owner, ast.Constant(str(name)), _]):
                    written = f"{ast.unparse(owner)}.{name}"
                case _:
                    continue
            first, *rest = written.split(".")
            if first in bound and all(map(str.isidentifier, rest)):
                found.add(".".join([bound[first], *rest]))
        return frozenset(found)

    def _imports(self) -> Iterator[tuple[str, str, list[str]]]:
        """The name that an import binds, what that stands for, and the modules that it may load."""
        for node in ast.walk(self.tree):
            if isinstance(node, ast.Import):
                for alias in node.names:
                    target = alias.name if alias.asname else alias.name.partition(".")[0]
                    yield alias.asname or target, target, [alias.name]
            elif isinstance(node, ast.ImportFrom):
                relative = "." * node.level + (node.module or "")
                try:
                    module = importlib.util.resolve_name(relative, self.package)
                except ImportError:
                    continue  # it fails in the same way if it is ever run
                for alias in node.names:
                    target = module if alias.name == "*" else f"{module}.{alias.name}"
                    yield alias.asname or alias.name, target, [module, target]


@lru_cache(maxsize=2048)
def read_module(source: bytes, file: str, package: str = "") -> Module:
    try:
        return Module(source, ast.parse(source, file), package)
    except SyntaxError as error:
        raise UsageError(f"{file}:{error.lineno}: {error.msg}.") from None


@lru_cache(maxsize=256)
def without_other_stages(module: Module, function: str) -> Module:
    """What one of a module's stages can reach: all but the other stages that nothing calls."""
    used = {x.id for x in ast.walk(module.tree) if isinstance(x, ast.Name)} | {function}

    def is_other(node: ast.stmt) -> bool:
        if not isinstance(node, ast.FunctionDef) or node.name in used:
            return False
        return any(ast.unparse(x).partition("(")[0] == "stage" for x in node.decorator_list)

    kept = [node for node in module.tree.body if not is_other(node)]
    return Module(module.source, ast.Module(kept, []), module.package)


def _shape(node: object) -> object:
    """A syntax tree without docstrings. Empty fields go too, since new Pythons add such."""
    if isinstance(node, list):
        return [_shape(item) for item in node if not _is_docstring(item)]
    if isinstance(node, ast.Constant):
        return repr(node.value)
    if not isinstance(node, ast.AST):
        return node
    fields = {name: _shape(value) for name, value in ast.iter_fields(node)}
    return [type(node).__name__, {k: v for k, v in fields.items() if v is not None and v != []}]


def _is_docstring(node: object) -> bool:
    return (
        isinstance(node, ast.Expr)
        and isinstance(node.value, ast.Constant)
        and isinstance(node.value.value, str)
    )
