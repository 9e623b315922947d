"""Writes down a package's public API, one fact a line, and finds what is exposed carelessly.

a.f(x, *, y=1)        a function, a method or a constructor
a.C inherits B        a base of a class
a.K = 1               a constant
a.C.name              an attribute, or any other name
b.f is a.f            another name, for which all the facts about the first hold
a.f().method(self)    what the result of a function has
"""

import ast
import enum
import importlib
import inspect
import textwrap


class Spelled(str):
    __repr__ = str.__str__


def is_own_name(name, value):
    return not callable(value) or value.__name__ == name


def attributes_set_by(function):
    tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
    updated = [node.target for node in ast.walk(tree) if isinstance(node, ast.AugAssign)]
    return {
        node.attr
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
        if getattr(node.value, "id", None) == "self" and node not in updated
    }


class Listing:
    def __init__(self, package):
        self.package = package
        self.lines, self.flaws = [], []
        self.first_names = {}

    def owns(self, value):
        return value.__module__.partition(".")[0] == self.package

    def add_module(self, path):
        module = importlib.import_module(path)
        for name, value in vars(module).items():
            is_submodule = getattr(value, "__name__", None) == f"{path}.{name}"
            if not (name.startswith("_") or name in module.__all__ or is_submodule):
                self.flaws.append(f"{path}.{name} is exposed, but not in __all__")
        self.need_docstring(path, module.__doc__)
        values = {name: getattr(module, name) for name in sorted(module.__all__)}
        # A thing's own name comes before its others.
        for name in sorted(values, key=lambda name: not is_own_name(name, values[name])):
            self.add(f"{path}.{name}", values[name])

    def add(self, name, value):
        if not (inspect.isclass(value) or inspect.isfunction(value)):
            self.lines.append(f"{name} = {int(value)}" if isinstance(value, int) else name)
        elif self.first_names.setdefault(value, name) != name:
            self.lines.append(f"{name} is {self.first_names[value]}")
        else:
            self.need_docstring(name, value.__doc__)
            if "._" in value.__module__:
                self.flaws.append(f"{name} would be pickled as a part of {value.__module__}")
            (self.add_class if inspect.isclass(value) else self.add_function)(name, value)

    def add_function(self, name, function):
        parameters = [
            each.replace(annotation=each.empty, default=self.spell(each.default))
            for each in inspect.signature(function).parameters.values()
        ]
        self.lines.append(f"{name}{inspect.Signature(parameters)}")

    def spell(self, default):
        if default is inspect.Parameter.empty:
            return default
        if isinstance(default, enum.Enum):
            return Spelled(default.name)
        if callable(default):
            return Spelled(default.__qualname__)
        is_global_set = getattr(default, "process_set_id", None) == 0
        return Spelled("global_process_set") if is_global_set else default

    def add_class(self, name, kind):
        if inspect.isfunction(kind.__init__) and self.owns(kind.__init__):
            self.add_function(name, kind.__init__)
        else:
            self.lines.append(name)
        public = [
            each for each in kind.__mro__[1:] if self.owns(each) and "._" not in each.__module__
        ]
        foreign = next(each for each in kind.__mro__ if not self.owns(each))
        for base in public + [foreign] * (foreign.__name__ not in ("object", "Generic")):
            self.lines.append(f"{name} inherits {base.__name__}")
        self.add_members(name, kind)

    def add_members(self, name, kind):
        own = [each for each in kind.__mro__ if self.owns(each)]
        members = {key for each in own for key in vars(each)}
        for each in own:
            for method in filter(inspect.isfunction, vars(each).values()):
                members |= attributes_set_by(method)
        for key in sorted(key for key in members if not key.startswith("_")):
            self.add_member(f"{name}.{key}", key, kind)

    def add_member(self, name, key, kind):
        value = getattr(kind, key, None)
        if inspect.isclass(value):
            self.add(name, value)
        elif inspect.isroutine(value):
            # A framework's own hook is described by the framework, unless it does more here.
            is_hook = any(hasattr(each, key) for each in kind.__mro__ if not self.owns(each))
            if value.__doc__ or not is_hook:
                self.need_docstring(name, inspect.getdoc(value))
                self.add_function(name, value)
        else:
            if isinstance(value, property):
                self.need_docstring(name, value.__doc__)
            self.lines.append(name)

    def add_result(self, name, result):
        """For a function that gives an object of a framework's, with more methods."""
        self.add_members(f"{name}()", type(result))
        for key, value in vars(result).items():
            if inspect.ismethod(value) and self.owns(value) and not key.startswith("_"):
                self.need_docstring(f"{name}().{key}", value.__doc__)
                self.add_function(f"{name}().{key}", value)

    def need_docstring(self, name, text):
        if not text:
            self.flaws.append(f"{name} has no docstring")
