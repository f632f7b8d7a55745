"""Registers sb3_double's agents with RL Zoo at the moment that `rl_zoo3` is imported.

The Zoo has no plugin mechanism. Every Python start-up runs this module, so it imports only `sys`.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType

# Needed only when the package cannot be imported, and so cannot tell them.
AGENTS = (
    "auto_dqn",
    "composed_dqn",
    "double_dqn",
    "dueling_dqn",
    "clipped_double_dqn",
    "dh_ddql",
    "dn_ddql",
    "maxmin_dqn",
    "averaged_dqn",
    "ebql",
    "bootstrapped_dqn",
    "iqn",
    "c51",
    "rainbow",
)


class _ZooFinder:
    def find_spec(self, name: str, path: object = None, target: object = None) -> "ModuleSpec | None":
        if name != "rl_zoo3":
            return None
        finders = [finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec")]
        spec = next(filter(None, (finder.find_spec(name, None) for finder in finders)), None)
        if spec is None or spec.loader is None:
            return None
        import_zoo = spec.loader.exec_module

        def import_and_register(module: "ModuleType") -> None:
            import_zoo(module)
            if module.__name__ != name:  # a loader may serve other modules too
                return
            try:
                from sb3_double.zoo import register

                register()
            except Exception as error:
                _raise_when_asked_for(module, error)

        spec.loader.exec_module = import_and_register  # type: ignore[method-assign]
        return spec


def _raise_when_asked_for(zoo: "ModuleType", cause: Exception) -> None:
    """A fault of ours must cost only our agents."""

    def refuse(*args: object, **kwargs: object) -> object:
        raise ImportError(f"sb3_double could not add its agents to RL Zoo: {cause!r}") from cause

    def new_manager(cls: type, args: object = None, algo: object = None, *rest: object, **named: object) -> object:
        return refuse() if algo in AGENTS else object.__new__(cls)

    zoo.ALGOS.update(dict.fromkeys(AGENTS, type("Unavailable", (), {"__init__": refuse, "load": refuse})))
    try:
        from rl_zoo3.exp_manager import ExperimentManager
    except Exception:
        return  # the Zoo's own fault, which its commands will show
    ExperimentManager.__new__ = new_manager  # type: ignore[assignment]


def install() -> None:
    if not any(isinstance(finder, _ZooFinder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _ZooFinder())
