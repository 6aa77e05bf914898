// looped [options] MODEL FEATS-RSPECIFIER WSPECIFIER
//
// The output of a raw network as Kaldi's looped decoders compute it, which none of its programs writes.
// The benchmarks time it.

#include "nnet3/decodable-simple-looped.h"
#include "nnet3/nnet-utils.h"
#include "util/common-utils.h"

using namespace kaldi;
using namespace kaldi::nnet3;

int main(int argc, char **argv)
{
    NnetSimpleLoopedComputationOptions options;
    options.acoustic_scale = 1;
    std::string ivector_table;
    int32 period = 10;
    ParseOptions parser("Usage: looped [options] MODEL FEATS-RSPECIFIER WSPECIFIER\n");
    options.Register(&parser);
    parser.Register("online-ivectors", &ivector_table, "A table of matrices");
    parser.Register("online-ivector-period", &period, "Frames for each of their rows");
    parser.Read(argc, argv);

    Nnet nnet;
    ReadKaldiObject(parser.GetArg(1), &nnet);
    SetBatchnormTestMode(true, &nnet);
    SetDropoutTestMode(true, &nnet);
    CollapseModel(CollapseModelConfig(), &nnet);
    DecodableNnetSimpleLoopedInfo compiled(options, &nnet);

    RandomAccessBaseFloatMatrixReader ivectors(ivector_table);
    BaseFloatMatrixWriter writer(parser.GetArg(3));
    for (SequentialBaseFloatMatrixReader feats(parser.GetArg(2)); !feats.Done(); feats.Next()) {
        auto *own = ivectors.IsOpen() ? &ivectors.Value(feats.Key()) : nullptr;
        DecodableNnetSimpleLooped looped(compiled, feats.Value(), nullptr, own, period);
        Matrix<BaseFloat> output(looped.NumFrames(), looped.OutputDim(), kUndefined);
        for (int32 t = 0; t < output.NumRows(); t++) {
            SubVector<BaseFloat> row = output.Row(t);
            looped.GetOutputForFrame(t, &row);
        }
        writer.Write(feats.Key(), output);
    }
}
