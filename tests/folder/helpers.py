"""Speaker folders with random weights."""

import numpy as np

from tests.features.helpers import CEPS, MFCC, speech, write
from tests.network.twin import text_of

VAD = """--vad-energy-threshold=5.5\n--vad-energy-mean-scale=0.5
--vad-proportion-threshold=0.12\n--vad-frames-context=2\n"""


def xvector_network(output="softmax"):
    random = np.random.default_rng(3)
    return f"""<Nnet3>{" "}
input-node name=input dim={CEPS}
component-node name=frames component=frames input=Append(Offset(input, -2), Offset(input, 2))
component-node name=sums component=sums input=frames
component-node name=pool component=pool input=sums
component-node name=embedding component=embedding input=Round(pool, 1)
component-node name=softmax component=softmax input=embedding
output-node name=output input={output} objective=linear

<NumComponents> 5
<ComponentName> frames <FixedAffineComponent> <LinearParams> {text_of(random.normal(0, 0.1, (3, 2 * CEPS)))}
<BiasParams> [ 0 0 0 ] </FixedAffineComponent>
<ComponentName> sums <StatisticsExtractionComponent> <InputDim> 3 <InputPeriod> 1 <OutputPeriod> 1
<IncludeVarinance> T </StatisticsExtractionComponent>
<ComponentName> pool <StatisticsPoolingComponent> <InputDim> 7 <InputPeriod> 1 <LeftContext> 0
<RightContext> 10000 <NumLogCountFeatures> 0 <OutputStddevs> T <VarianceFloor> 1e-10
</StatisticsPoolingComponent>
<ComponentName> embedding <FixedAffineComponent> <LinearParams> {text_of(random.normal(size=(4, 6)))}
<BiasParams> [ 0 0 0 0 ] </FixedAffineComponent>
<ComponentName> softmax <LogSoftmaxComponent> <Dim> 4 <ValueAvg> [ ] <DerivAvg> [ ] <Count> 0
</LogSoftmaxComponent>
</Nnet3>
"""


def write_xvector(folder, configs=None):
    write(f"{folder}/final.raw", xvector_network())
    write(f"{folder}/extract.config", "output-node name=output input=embedding\n")
    write(f"{folder}/min_chunk_size", "25\n")
    write(f"{folder}/max_chunk_size", "200\n")
    write(f"{configs or folder}/mfcc.conf", MFCC)
    write(f"{configs or folder}/vad.conf", VAD)


def write_vosk_speaker(folder):
    random = np.random.default_rng(4)
    write(f"{folder}/final.ext.raw", xvector_network("embedding"))
    write(f"{folder}/mfcc.conf", MFCC)
    write(f"{folder}/mean.vec", text_of(random.normal(size=4)))
    write(f"{folder}/transform.mat", text_of(random.normal(size=(3, 4))))


def with_pauses(seed=0):
    pause = np.random.default_rng(seed).integers(-2, 3, 6000).astype(np.int16)
    return np.concatenate([pause, speech(2, seed=seed), pause, speech(2.5, seed=seed + 1) // 3, pause])
