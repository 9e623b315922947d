# shellcheck shell=bash
# What `scripts/test --gpu` does. It installs nothing, since a GPU machine may have no network.

# In seconds from the start. Whatever is still running then is stopped, and counts as failed. The
# tests' is earlier, so that one that hangs leaves time for the benchmarks.
TESTS_DEADLINE=350
GPU_DEADLINE=470

GPU_TARGETS=(
    roundel_cli roundel_cuda roundel_nccl roundel_bench_cuda
    device_conformance device_scenario cuda_trainer double_trainer beside_nccl
)

# before DEADLINE COMMAND...
before() {
    local status=124
    if ((SECONDS < $1)); then
        status=0
        timeout --kill-after 5 $(($1 - SECONDS)) "${@:2}" </dev/null || status=$?
    fi
    ((status != 124 && status != 137)) || warn "out of time after $SECONDS s: ${*:2}"
    return $status
}

use_bundle() {
    local bundle=$PWD/build/bundle
    [[ -d $bundle ]] || return 0

    heading "Using build/bundle"
    chmod +x "$bundle"/bin/*
    export PATH=$bundle/bin:$PATH PKG_CONFIG=$bundle/bin/pkg-config
    export PKG_CONFIG_PATH=$bundle/lib/pkgconfig${PKG_CONFIG_PATH:+:$PKG_CONFIG_PATH}
    export CMAKE_PREFIX_PATH=$bundle${CMAKE_PREFIX_PATH:+:$CMAKE_PREFIX_PATH}
    export PYTHONPATH=$bundle/python${PYTHONPATH:+:$PYTHONPATH}
    # The machine's own plugins were installed for another pytest.
    export PYTEST_DISABLE_PLUGIN_AUTOLOAD=1
}

find_pytest() {
    local python
    for python in python3 "$SYSTEM_PYTHON"; do
        if "$python" -c "import pytest" 2>/dev/null; then
            echo "$python"
            return
        fi
    done
    die "there is no pytest; run scripts/bundle where there is a network, and bring build/bundle"
}

# PyTorch brings NCCL as a Python package.
find_nccl() {
    local root
    [[ -z ${NCCL_ROOT-} ]] || return 0
    root=$(python3 -c "import nvidia.nccl as it; print(*it.__path__)" 2>/dev/null) || return 0
    export NCCL_ROOT=$root
}

build_for_gpu() {
    local nccl
    heading "Building build/gpu"
    # The cache is dropped, since it may have come from another machine along with the bundle.
    rm -f "$TEST_BUILD_DIR/CMakeCache.txt"
    quietly cmake -S . -B "$TEST_BUILD_DIR" -G Ninja -DCMAKE_BUILD_TYPE=Release -DROUNDEL_CUDA=ON \
        -DROUNDEL_BUILD_TESTS=ON -DROUNDEL_BUILD_BENCHMARKS=ON \
        -DROUNDEL_MPI=OFF -DCMAKE_DISABLE_FIND_PACKAGE_MPI=ON
    nccl=$(sed -En 's/^NCCL_(INCLUDE_DIR|LIBRARY):[A-Z]+=//p' "$TEST_BUILD_DIR/CMakeCache.txt")
    [[ $nccl != *NOTFOUND* ]] ||
        die "there is no NCCL; set NCCL_ROOT to the folder that has its include/ and lib/"
    echo "NCCL: ${nccl##*$'\n'}"
    quietly before "$TESTS_DEADLINE" cmake --build "$TEST_BUILD_DIR" --target "${GPU_TARGETS[@]}"
}

# test_on_gpu [PYTEST_ARGUMENT...]
test_on_gpu() {
    local gpus python bench
    gpus=$(python3 tests/integration/support/gpus.py) ||
        die "--gpu needs a GPU, and there is none: $gpus"
    export TEST_BUILD_DIR=$PWD/build/gpu TEST_REQUIRE_GPU=1
    # The benchmarks must load the modules of this build.
    unset ROUNDEL_MODULES
    use_bundle
    python=$(find_pytest)
    find_nccl
    build_for_gpu

    bench=(before "$GPU_DEADLINE" "$TEST_BUILD_DIR/bin/roundel" bench --device cuda -np "$gpus")
    check "GPU tests" before "$TESTS_DEADLINE" "$python" -m pytest -m gpu "$@"
    check "Beside NCCL" before "$GPU_DEADLINE" \
        env BUILD_DIR="$TEST_BUILD_DIR" RANKS="$gpus" benchmarks/nccl
    check "All-reduce" "${bench[@]}" allreduce -b 8 -e 256M -f 32
    check "The small model" "${bench[@]}" --model small
    check "ResNet-50" "${bench[@]}" --model resnet50
    finish_checks
}
