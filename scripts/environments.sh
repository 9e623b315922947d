# shellcheck shell=bash
# Environments with the frameworks and MPI, for the tests and benchmarks. It goes after common.sh.

# make_environment NAME [PACKAGE...] makes build/environments/NAME from
# tests/python/requirements-NAME.txt. The packages are added without their dependencies.
make_environment() {
    local folder=build/environments/$1 requirements=tests/python/requirements-$1.txt
    local wanted
    wanted="$(<"$requirements") $* in $PWD"
    [[ -f $folder/installed && $(<"$folder/installed") == "$wanted" ]] && return

    heading "Installing $requirements"
    quietly "$SYSTEM_PYTHON" -m venv --clear "$folder"
    quietly "$folder/bin/pip" install --requirement "$requirements"
    (($# == 1)) || quietly "$folder/bin/pip" install --no-deps "${@:2}"
    echo "$wanted" >"$folder/installed"
}

make_newest_environment() {
    # It depends on the far larger build of TensorFlow for GPUs.
    make_environment newest 'tf_keras==2.21.*'
}

make_oldest_environment() {
    if "$SYSTEM_PYTHON" -c 'import sys; sys.exit(sys.version_info >= (3, 12))'; then
        make_environment oldest
    else
        warn "TensorFlow 2.15 needs Python 3.11 or earlier, so its tests will be skipped"
    fi
}

find_conda() {
    type -P micromamba || type -P mamba || type -P conda
}

# make_conda_environment NAME PACKAGE... makes build/environments/NAME from conda-forge.
make_conda_environment() {
    local folder=$PWD/build/environments/$1 wanted="$* in $PWD"
    [[ -f $folder/installed && $(<"$folder/installed") == "$wanted" ]] && return

    heading "Installing ${*:2}"
    rm -rf "$folder"
    quietly "$(find_conda)" create --yes --prefix "$folder" --override-channels \
        --channel conda-forge "${@:2}"
    echo "$wanted" >"$folder/installed"
}

# make_torch_environment NAME PACKAGE... takes conda-forge's build for the CPU if it can, since the
# one that tests/python/requirements-NAME.txt gives is several gigabytes.
make_torch_environment() {
    if find_conda >/dev/null; then
        make_conda_environment "$@"
    else
        make_environment "$1"
    fi
}

make_newest_torch_environment() {
    make_torch_environment torch-newest python=3.12 'pytorch-cpu=2.13' keras numpy pytest \
        cloudpickle 'pytorch-ignite=0.5'
}

make_oldest_torch_environment() {
    make_torch_environment torch-oldest python=3.9 'pytorch=2.1*=cpu*' 'numpy<2' pytest
}

make_newest_jax_environment() {
    if "$SYSTEM_PYTHON" -c 'import sys; sys.exit(sys.version_info < (3, 12))'; then
        make_environment jax-newest
    elif find_conda >/dev/null; then
        make_conda_environment python-3.13 python=3.13
        SYSTEM_PYTHON=build/environments/python-3.13/bin/python make_environment jax-newest
    else
        warn "The newest JAX needs Python 3.12, or micromamba, mamba or conda to fetch that, so" \
            "its tests will be skipped"
    fi
}

make_trainers_environment() {
    make_torch_environment trainers python=3.12 'pytorch-cpu=2.13' transformers accelerate \
        lightning pytest pip
    # PyTorch's own suite imports it, and conda-forge lacks it.
    quietly build/environments/trainers/bin/python -m pip install expecttest
}

make_open_mpi_5_environment() {
    if find_conda >/dev/null; then
        make_conda_environment openmpi5 openmpi=5
    else
        warn "Open MPI 5 needs micromamba, mamba or conda, so its tests will be skipped"
    fi
}

make_intel_mpi_environment() {
    if [[ $(uname -m) == x86_64 ]]; then
        # The headers' package would hold impi-rt back to the first release of its series.
        make_environment intel-mpi 'impi-devel==2021.19.*'
    else
        warn "Intel MPI exists only for x86-64, so it will be skipped"
    fi
}

# The launchers and libraries of two of MPICH's kin.
make_hydra_environments() {
    make_intel_mpi_environment
    if find_conda >/dev/null; then
        make_conda_environment mvapich mvapich=4
    else
        warn "MVAPICH needs micromamba, mamba or conda, so its tests will be skipped"
    fi
}

make_kubernetes_environment() {
    if find_conda >/dev/null; then
        make_conda_environment kubernetes kubernetes-server=1.34 kubernetes-client=1.34 etcd openssl
    else
        warn "Kubernetes needs micromamba, mamba or conda, so its tests will be skipped"
    fi
}
