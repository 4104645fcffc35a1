// One of CUTLASS's warp-specialised GEMMs, chosen by -DCOOPERATIVE, -DPINGPONG or -DBLACKWELL.
// With -DPROGRAM it is also a program that runs the GEMM once, and exits with 0 if it ends, 3 if it hangs, 4 if it faults.
#include <cutlass/cutlass.h>

#include <cute/tensor.hpp>
#include <cutlass/epilogue/collective/collective_builder.hpp>
#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/gemm/device/gemm_universal_adapter.h>
#include <cutlass/gemm/kernel/gemm_universal.hpp>

using cute::_1, cute::_128, cute::_2, cute::_64, cute::Shape;
using Half = cutlass::half_t;
using Rows = cutlass::layout::RowMajor;
using Columns = cutlass::layout::ColumnMajor;

#if defined(COOPERATIVE)
using Arch = cutlass::arch::Sm90;
using Tile = Shape<_128, _128, _64>;
using Cluster = Shape<_2, _1, _1>;
using MainSchedule = cutlass::gemm::KernelTmaWarpSpecializedCooperative;
using EndSchedule = cutlass::epilogue::TmaWarpSpecializedCooperative;
#elif defined(PINGPONG)
using Arch = cutlass::arch::Sm90;
using Tile = Shape<_64, _128, _64>;
using Cluster = Shape<_1, _1, _1>;
using MainSchedule = cutlass::gemm::KernelTmaWarpSpecializedPingpong;
using EndSchedule = cutlass::epilogue::TmaWarpSpecialized;
#elif defined(BLACKWELL)
using Arch = cutlass::arch::Sm100;
using Tile = Shape<_128, _128, _64>;
using Cluster = Shape<_2, _1, _1>;
using MainSchedule = cutlass::gemm::collective::KernelScheduleAuto;
using EndSchedule = cutlass::epilogue::collective::EpilogueScheduleAuto;
#endif

using Epilogue = cutlass::epilogue::collective::CollectiveBuilder<
    Arch, cutlass::arch::OpClassTensorOp, Tile, Cluster, cutlass::epilogue::collective::EpilogueTileAuto, float, float,
    Half, Rows, 8, Half, Rows, 8, EndSchedule>::CollectiveOp;
using Stages = cutlass::gemm::collective::StageCountAutoCarveout<int(sizeof(Epilogue::SharedStorage))>;
using Mainloop = cutlass::gemm::collective::CollectiveBuilder<
    Arch, cutlass::arch::OpClassTensorOp, Half, Rows, 8, Half, Columns, 8, float, Tile, Cluster, Stages,
    MainSchedule>::CollectiveOp;
using Kernel = cutlass::gemm::kernel::GemmUniversal<Shape<int, int, int, int>, Mainloop, Epilogue>;

#ifndef PROGRAM
template __global__ void cutlass::device_kernel<Kernel>(CUTLASS_GRID_CONSTANT Kernel::Params const);
#else
#include <unistd.h>

int main() {
  // Four multiprocessors make each block take several tiles, and a hung grid small.
  const int m = 512, n = 512, k = 2048, multiprocessors = 4;
  Half* matrix;
  if (cudaMalloc(&matrix, 4 * m * k * sizeof(Half)) != cudaSuccess) return 2;
  cudaMemset(matrix, 0, 4 * m * k * sizeof(Half));
  const auto stride = [](int64_t length) { return cute::make_stride(length, _1{}, int64_t{0}); };
  cutlass::gemm::device::GemmUniversalAdapter<Kernel> gemm;
  const Kernel::Arguments arguments{cutlass::gemm::GemmUniversalMode::kGemm,
                                    {m, n, k, 1},
                                    {matrix, stride(k), matrix + m * k, stride(k)},
                                    {{1.0f, 1.0f}, matrix + 2 * m * k, stride(n), matrix + 3 * m * k, stride(n)},
                                    {0, multiprocessors}};
  if (gemm.run(arguments) != cutlass::Status::kSuccess) return 2;
  for (int tries = 0; tries < 1000; ++tries) {
    const cudaError_t state = cudaStreamQuery(nullptr);
    if (state != cudaErrorNotReady) _exit(state == cudaSuccess ? 0 : 4);
    usleep(1000);
  }
  _exit(3);
}
#endif
