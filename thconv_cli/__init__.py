"""Kaldi's time-height convolution, nnet3 models and Lyra's conditioning stack.

Public names load on first use, so that a command can set the BLAS thread count before NumPy starts.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

# Each public name stands twice: here for type checkers, and in _EXPORTS for the running program.
if TYPE_CHECKING:
    from .commands.common.process import keep_freed_arrays as keep_freed_arrays
    from .errors import ThconvError as ThconvError
    from .folder.model_folder import ModelFolder as ModelFolder
    from .folder.model_folder import read_model_folder as read_model_folder
    from .layer.convolution import Convolution as Convolution
    from .layer.torch_module import TimeHeightConv as TimeHeightConv
    from .lyra.conditioning import Conditioning as Conditioning
    from .lyra.weights import ConditioningWeights as ConditioningWeights
    from .network.creation import init_network as init_network
    from .network.live.streams import Stream as Stream
    from .network.live.streams import StreamPool as StreamPool
    from .network.network import Network as Network
    from .network.network import read_network as read_network
    from .nnet3.objects import read_object as read_object
    from .nnet3.objects import write_object as write_object
    from .plan.compile import compile_grid as compile_grid
    from .plan.computation import ConvolutionComputation as ConvolutionComputation
    from .plan.computation import ConvolutionStep as ConvolutionStep
    from .plan.grid import get_computation_io as get_computation_io
    from .plan.grid import get_indexes_for_computation as get_indexes_for_computation
    from .plan.indexes import NO_TIME as NO_TIME
    from .plan.io import ConvolutionComputationIo as ConvolutionComputationIo
    from .plan.model import ConvolutionModel as ConvolutionModel
    from .plan.plan import Plan as Plan
    from .plan.plan import compile_plan as compile_plan
    from .plan.stages import append_input_frames as append_input_frames
    from .plan.stages import check_model_and_io as check_model_and_io
    from .plan.stages import make_computation as make_computation
    from .plan.stages import pad_computation_input_time as pad_computation_input_time
    from .plan.stages import pad_model_height as pad_model_height
    from .plan.stages import un_pad_model_height as un_pad_model_height
    from .plan.stages import unpad_model_height as unpad_model_height
    from .tables import open_lookup as open_lookup
    from .tables import read_table as read_table
    from .tables import write_table as write_table

_EXPORTS = {
    "commands.common.process": ["keep_freed_arrays"],
    "errors": ["ThconvError"],
    "folder.model_folder": ["ModelFolder", "read_model_folder"],
    "layer.convolution": ["Convolution"],
    "layer.torch_module": ["TimeHeightConv"],
    "lyra.conditioning": ["Conditioning"],
    "lyra.weights": ["ConditioningWeights"],
    "network.creation": ["init_network"],
    "network.network": ["Network", "read_network"],
    "network.live.streams": ["Stream", "StreamPool"],
    "plan.compile": ["compile_grid"],
    "plan.computation": ["ConvolutionComputation", "ConvolutionStep"],
    "plan.grid": ["get_computation_io", "get_indexes_for_computation"],
    "plan.indexes": ["NO_TIME"],
    "plan.io": ["ConvolutionComputationIo"],
    "plan.model": ["ConvolutionModel"],
    "nnet3.objects": ["read_object", "write_object"],
    "plan.plan": ["Plan", "compile_plan"],
    "plan.stages": [
        "append_input_frames",
        "check_model_and_io",
        "make_computation",
        "pad_computation_input_time",
        "pad_model_height",
        "un_pad_model_height",
        "unpad_model_height",
    ],
    "tables": ["open_lookup", "read_table", "write_table"],
}
_MODULE_OF = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = sorted(_MODULE_OF.keys() - {"TimeHeightConv"})  # so that `import *` and help() need no torch


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f".{_MODULE_OF[name]}", __name__), name)
    return value


def __dir__() -> list[str]:
    return __all__
