"""`thconv nnet3-latgen-faster ...` and its kin, which the files of bin/kaldi run. See docs/stand-ins.md."""
