# shellcheck shell=bash
# What the benchmarks' scripts share. They source it from the root of the repository.
source scripts/common.sh

if [[ -z ${BUILD_DIR-} ]]; then
    BUILD_DIR=build/test
    install_packages "${TEST_PACKAGES[@]}"
    build_preset test >&2
fi

# run_two_ranks OPEN_MPI_BTL PROGRAM [ARGUMENT...]
run_two_ranks() {
    mpirun --allow-run-as-root --oversubscribe -np 2 \
        --bind-to core:overload-allowed --mca pml ob1 --mca btl "self,$1" \
        --mca btl_tcp_if_include lo --mca oob_tcp_if_include lo \
        --mca coll_tuned_use_dynamic_rules 1 "$BUILD_DIR/bin/$2" "${@:3}"
}
