"""thconv compile"""

import click

from ..errors import located
from ..formats.names import parse_input
from ..nnet3.objects import is_ranges, load_config, load_indexes, write_object
from ..plan.plan import compile_plan
from .common.logs import log
from .common.options import INPUT, OUTPUT, binary_option, command


@command(example="thconv compile conv.config '(0:31,-1:148)' '(0:31,0:147:3)' conv.plan")
@click.option(
    "--max-memory-mb",
    type=float,
    metavar="MB",
    help="The limit on temporary memory.  [default: the config's, or else 200]",
)
@binary_option
@click.argument("model", type=INPUT)
@click.argument("input_indexes", metavar="INPUT-INDEXES", type=INPUT)
@click.argument("output_indexes", metavar="OUTPUT-INDEXES", type=INPUT)
@click.argument("plan_out", metavar="PLAN-OUT", type=OUTPUT)
def main(
    max_memory_mb: float | None,
    binary: bool,
    model: str,
    input_indexes: str,
    output_indexes: str,
    plan_out: str,
) -> None:
    """Compile a convolution for the inputs that are there and the outputs that are wanted.

    MODEL is a config, a serialized model or a serialized component. Each list of indexes is Kaldi's index
    vector, a file with one `n t [x]` a line, or ranges such as `(0:31,0:147:3)`, in a file or as the
    argument itself. Kaldi reads the plan file as a ConvolutionComputation.
    """
    config = load_config(model)
    inputs, outputs = load_indexes(input_indexes), load_indexes(output_indexes)
    limit_mb = config.max_memory_mb if max_memory_mb is None else max_memory_mb
    with located(f"cannot compile {_shown(model)} for {_shown(input_indexes)} and {_shown(output_indexes)}"):
        plan = compile_plan(config.model, inputs, outputs, limit_mb)
    write_object(plan, plan_out, binary)
    log.info(
        f"Compiled a plan for {len(inputs)} inputs and {len(outputs)} outputs, "
        f"on grids of {plan.io.num_rows_in} and {plan.io.num_rows_out} rows"
    )


def _shown(argument: str) -> str:
    return (
        f"{argument[:40]}..." if is_ranges(argument) and len(argument) > 40 else parse_input(argument).shown
    )
