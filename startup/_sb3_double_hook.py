"""Registers sb3_double's agents with RL Zoo at the moment that `rl_zoo3` is imported.

The Zoo has no plugin mechanism. Every Python start-up runs this module, so it imports only `sys`.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType


class _ZooFinder:
    def find_spec(self, name: str, path: object = None, target: object = None) -> "ModuleSpec | None":
        if name != "rl_zoo3":
            return None
        specs = (finder.find_spec(name, None) for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, specs), None)
        if spec is None or spec.loader is None:
            return None
        import_zoo = spec.loader.exec_module

        def import_and_register(module: "ModuleType") -> None:
            import_zoo(module)
            from sb3_double.zoo import register

            register()

        spec.loader.exec_module = import_and_register  # type: ignore[method-assign]
        return spec


def install() -> None:
    if not any(isinstance(finder, _ZooFinder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _ZooFinder())
