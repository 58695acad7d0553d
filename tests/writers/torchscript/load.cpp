// Opens converted files as a libtorch program does, and prints one line of numbers for each tensor.
// usage: load MODULE TENSOR OPTIMIZER NORM TRACE LATER_OPTIMIZER
#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/container/functional.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/adam.h>
#include <torch/script.h>
#include <torch/serialize.h>

#include <cstdio>

void print(const std::string& name, const torch::Tensor& tensor) {
  const auto values = tensor.to(torch::kDouble).reshape({-1});
  std::printf("%s", name.c_str());
  for (int64_t i = 0; i < values.numel(); ++i) std::printf(" %.17g", values[i].item<double>());
  std::printf("\n");
}

int main(int, char** paths) {
  using namespace torch::nn;
  auto net = std::make_shared<Module>();
  net->register_module("fc", Linear(4, 3));
  net->register_module("head", Sequential(Functional(torch::relu), Linear(3, 2)));
  const auto steps = net->register_buffer("steps", torch::zeros({1}));
  torch::load(net, paths[1]);
  for (const auto& item : net->named_parameters()) print(item.key(), item.value());
  print("steps", steps);

  torch::Tensor tensor;
  torch::load(tensor, paths[2]);
  print("tensor", tensor);

  torch::optim::Adam adam(net->parameters());
  torch::load(adam, paths[3]);
  auto& state = *adam.state().at(net->parameters()[0].unsafeGetTensorImpl());
  print("exp_avg", static_cast<torch::optim::AdamParamState&>(state).exp_avg());

  std::vector<torch::Tensor> eight;
  while (eight.size() < 8) eight.push_back(torch::zeros({1}));
  torch::optim::Adam later(eight);
  torch::load(later, paths[6]);
  auto moments = torch::zeros({});
  for (const auto& entry : later.state())
    moments += static_cast<torch::optim::AdamParamState&>(*entry.second).exp_avg().sum();
  print("moments", moments);

  BatchNorm1d norm(BatchNormOptions(2).affine(false));
  torch::load(norm, paths[4]);
  print("running_var", norm->running_var);

  auto trace = torch::jit::load(paths[5]);
  std::vector<float> input;
  for (float value; std::scanf("%f", &value) == 1;) input.push_back(value);
  print("result", trace.forward({torch::tensor(input).view({1, 3, 16, 16})}).toTensor());
}
