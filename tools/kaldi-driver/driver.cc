// Kaldi's own convolution code as a program, for the tests and the benchmarks.

#include <algorithm>
#include <chrono>
#include <functional>
#include <iostream>
#include <limits>
#include <map>

#include "nnet3/convolution.h"

using namespace kaldi;
using namespace kaldi::nnet3;
using namespace kaldi::nnet3::time_height_convolution;

static const char *kUsage =
    "Compiles or runs a convolution with Kaldi.\n"
    "\n"
    "Usage: kaldi-driver [options] compile <model> <input-indexes> <output-indexes> \\\n"
    "           <computation-out> <io-out> <input-modified-out> <output-modified-out>\n"
    "   or: kaldi-driver [options] run <computation> <params> <input> <output-deriv> \\\n"
    "           <output-out> <input-deriv-out> <params-deriv-out>\n"
    "\n"
    "Matrices are single files, in grid order. When `run` has written its results it reads lines\n"
    "such as `forward 5` (or backward-data, backward-params) until stdin ends, and answers each\n"
    "with the seconds that the fastest of that many calls took.\n";

// Gives a list of indexes the methods that ReadKaldiObject and WriteKaldiObject call.
struct IndexList {
  std::vector<Index> indexes;
  void Read(std::istream &is, bool binary) { ReadIndexVector(is, binary, &indexes); }
  void Write(std::ostream &os, bool binary) const { WriteIndexVector(os, binary, indexes); }
};

static void Compile(const ParseOptions &po, const ConvolutionComputationOptions &opts, bool binary) {
  ConvolutionModel model;
  IndexList input, output, input_modified, output_modified;
  ReadKaldiObject(po.GetArg(2), &model);
  ReadKaldiObject(po.GetArg(3), &input);
  ReadKaldiObject(po.GetArg(4), &output);

  ConvolutionComputation computation;
  CompileConvolutionComputation(model, input.indexes, output.indexes, opts, &computation,
                                &input_modified.indexes, &output_modified.indexes);

  // That function keeps its io to itself, so take the stages that make it once more.
  ConvolutionComputationIo io, io_appended;
  ConvolutionModel model_padded, model_appended;
  GetComputationIo(input.indexes, output.indexes, &io);
  PadComputationInputTime(model, &io);
  PadModelHeight(model, &model_padded);
  AppendInputFrames(model_padded, &io, &model_appended, &io_appended);

  WriteKaldiObject(computation, po.GetArg(5), binary);
  WriteKaldiObject(io, po.GetArg(6), binary);
  WriteKaldiObject(input_modified, po.GetArg(7), binary);
  WriteKaldiObject(output_modified, po.GetArg(8), binary);
}

// The convolution routines need matrices with no gap between their rows.
struct GaplessMatrix : CuMatrix<BaseFloat> {
  GaplessMatrix(int32 rows, int32 cols) : CuMatrix(rows, cols, kSetZero, kStrideEqualNumCols) {}

  explicit GaplessMatrix(const std::string &rxfilename) {
    Matrix<BaseFloat> matrix;
    ReadKaldiObject(rxfilename, &matrix);
    Resize(matrix.NumRows(), matrix.NumCols(), kUndefined, kStrideEqualNumCols);
    CopyFromMat(matrix);
  }
};

static double BestSeconds(const std::function<void()> &pass, int calls) {
  using Clock = std::chrono::steady_clock;
  double best = std::numeric_limits<double>::infinity();
  for (int call = 0; call < calls; call++) {
    const auto start = Clock::now();
    pass();
    best = std::min(best, std::chrono::duration<double>(Clock::now() - start).count());
  }
  return best;
}

static void Run(const ParseOptions &po, bool binary) {
  ConvolutionComputation computation;
  ReadKaldiObject(po.GetArg(2), &computation);
  const GaplessMatrix params(po.GetArg(3)), input(po.GetArg(4)), output_deriv(po.GetArg(5));
  GaplessMatrix output(output_deriv.NumRows(), output_deriv.NumCols()),
      input_deriv(input.NumRows(), input.NumCols()), params_deriv(params.NumRows(), params.NumCols());

  // Each pass adds to its result. Clearing that is left out of the times, in Kaldi's favour.
  const std::map<std::string, std::function<void()>> passes = {
      {"forward", [&] { ConvolveForward(computation, input, params, &output); }},
      {"backward-data", [&] { ConvolveBackwardData(computation, params, output_deriv, &input_deriv); }},
      {"backward-params", [&] { ConvolveBackwardParams(computation, input, output_deriv, 1, &params_deriv); }},
  };
  for (const auto &[name, pass] : passes) pass();
  WriteKaldiObject(output, po.GetArg(6), binary);
  WriteKaldiObject(input_deriv, po.GetArg(7), binary);
  WriteKaldiObject(params_deriv, po.GetArg(8), binary);

  std::string name;
  for (int calls; std::cin >> name >> calls;) {
    if (!passes.count(name)) KALDI_ERR << "There is no pass called " << name;
    std::cout << BestSeconds(passes.at(name), calls) << std::endl;
  }
}

int main(int argc, char *argv[]) try {
  bool binary = true;
  ConvolutionComputationOptions opts;
  ParseOptions po(kUsage);
  po.Register("binary", &binary, "Write in binary");
  po.Register("max-memory-mb", &opts.max_memory_mb, "Limit on the temporary matrix, for `compile`");
  po.Read(argc, argv);

  const std::string mode = po.NumArgs() == 8 ? po.GetArg(1) : "";
  if (mode == "compile") {
    Compile(po, opts, binary);
  } else if (mode == "run") {
    Run(po, binary);
  } else {
    po.PrintUsage();
    return 1;
  }
} catch (const std::exception &error) {
  std::cerr << error.what() << '\n';
  return 1;
}
