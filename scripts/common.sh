# shellcheck shell=bash
# What the scripts share. They source it from the root of the repository.

# The system's own Python, which is the one that sees Debian's python3-* packages.
export SYSTEM_PYTHON=/usr/bin/python3

LIBRARY_BUILD_PACKAGES=(
    build-essential cmake ninja-build pkg-config libuv1-dev libssl-dev libjansson-dev zlib1g-dev
)
DEMO_PACKAGES=("${LIBRARY_BUILD_PACKAGES[@]}" dataset-fashion-mnist)

TEST_PACKAGES=(
    "${DEMO_PACKAGES[@]}"
    libcmocka-dev libopenmpi-dev openmpi-bin python3-pytest python3-pytest-xdist iproute2
    python3-cloudpickle python3-dev python3-numpy python3-pyelftools python3-venv mount
    openssh-client nftables clang file git mandoc
)
# The Arm kernels are tested under emulation, which an Arm machine has no need of.
if [[ $(uname -m) == x86_64 ]]; then
    TEST_PACKAGES+=(gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user)
fi
# Debian's alternatives rank Open MPI higher, so mpicc and mpirun stay Open MPI's.
# shellcheck disable=SC2034  # scripts/test uses it.
SLOW_TEST_PACKAGES=(
    libmpich-dev mpich libgloo-dev munge slurm-wlm default-jre-headless python3-matplotlib chromium
    debootstrap
)

heading() {
    printf '\n== %s\n' "$*"
}

warn() {
    printf 'scripts/%s: %s\n' "${0##*/}" "$*" >&2
}

die() {
    warn "$@"
    exit 1
}

# Runs a command, and shows its output only if it fails.
quietly() {
    local output
    if ! output=$("$@" 2>&1); then
        printf '%s\n' "$output" >&2
        die "this failed: $*"
    fi
}

is_installed() {
    # A package that exists for several architectures gives a line for each.
    grep -qx installed <<<"$(dpkg-query --show --showformat '${db:Status-Status}\n' "$1" 2>&1)"
}

# Installs those of the named Debian packages that are missing. If none is, it needs neither root
# nor the network.
install_packages() {
    if ! command -v apt-get >/dev/null; then
        warn "there is no apt-get here, so going on as if you had the equivalents of: $*"
        return
    fi

    local package missing=()
    for package in "$@"; do
        is_installed "$package" || missing+=("$package")
    done
    ((${#missing[@]} > 0)) || return 0

    local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -q -o DPkg::Lock::Timeout=300)
    if ((EUID != 0)); then
        command -v sudo >/dev/null ||
            die "there is no sudo here; as root, run: apt-get install ${missing[*]}"
        apt=(sudo "${apt[@]}")
    fi

    # Scripts may run side by side, and apt waits for only one of its locks.
    apt=(flock scripts/common.sh "${apt[@]}")

    heading "Installing ${missing[*]}"
    # One broken source fails the update, though the others may hold all that is needed.
    "${apt[@]}" update || warn "apt-get update failed; trying the package lists as they are"
    "${apt[@]}" install --yes --no-install-recommends "${missing[@]}" ||
        die "could not install ${missing[*]}"
}

# install_python_tools FOLDER REQUIREMENT... makes a virtual environment, unless it is up to date.
install_python_tools() {
    local stamp=$1/installed wanted="${*:2} in $PWD"
    [[ -f $stamp && $(<"$stamp") == "$wanted" ]] && return

    heading "Installing ${*:2}"
    quietly "$SYSTEM_PYTHON" -m venv --clear "$1"
    quietly "$1/bin/pip" install "${@:2}"
    echo "$wanted" >"$stamp"
}

# Installing openssh-server would open this machine to logins, so the tests get only its files.
unpack_ssh_server() {
    local folder=build/openssh-server
    [[ ! -x /usr/sbin/sshd && ! -x $folder/usr/sbin/sshd ]] || return 0
    command -v apt-get >/dev/null || return 0

    local libraries
    mapfile -t libraries < <(apt-cache depends --important openssh-server |
        awk '$1 == "Depends:" && $2 ~ /^lib/ { print $2 }')
    install_packages "${libraries[@]}"
    mkdir -p $folder
    (cd $folder && quietly apt-get download openssh-server && dpkg-deb --extract ./*.deb .)
}

# Installing prometheus would start its server, and the tests need only promtool.
unpack_promtool() {
    local folder=build/prometheus
    [[ -z $(command -v promtool) && ! -x $folder/usr/bin/promtool ]] || return 0
    command -v apt-get >/dev/null || return 0

    mkdir -p $folder
    (cd $folder && quietly apt-get download prometheus && dpkg-deb --extract ./*.deb .)
}

# report_skips TEXT shows what was left out, if anything was. Under TEST_STRICT that is a failure.
report_skips() {
    [[ -n $1 ]] || return 0
    echo "$1"
    if [[ -n ${TEST_STRICT-} ]]; then
        warn "TEST_STRICT allows no skip"
        return 1
    fi
}

# Builds a preset of CMakePresets.json in build/PRESET.
build_preset() {
    heading "Building build/$1"
    local output
    output=$(cmake --preset "$1" 2>&1) || die "this failed: cmake --preset $1"$'\n'"$output"
    # The optional parts that are missing.
    report_skips "$(sed -n 's/^-- Roundel: skipping/Skipping/p' <<<"$output")"
    cmake --build --preset "$1"
}

failed_checks=()

# check NAME COMMAND... notes a failure and goes on, so that one run shows all that is wrong.
check() {
    heading "$1"
    "${@:2}" || failed_checks+=("$1")
}

finish_checks() {
    ((${#failed_checks[@]} == 0)) || die "failed:$(printf ' [%s]' "${failed_checks[@]}")"
    heading "Passed in $SECONDS s"
}

# A script's help is the comment at its top.
show_help() {
    sed -n '2,/^[^#]/s/^# \{0,1\}//p' "scripts/${0##*/}"
}

refuse_argument() {
    warn "unknown argument \"$1\"; --help lists the ones that there are"
    exit 2
}

# For a script that takes no argument but --help.
take_no_arguments() {
    (($# > 0)) || return 0
    [[ $1 == -h || $1 == --help ]] || refuse_argument "$1"
    show_help
    exit
}
