#!/bin/sh
# Installs what is missing, and says so.
#   setup.sh GROUP...                  system packages for: make, build, test, arm, amd, tensix, pack, python, browser, lint, fuzz, ccache
#   setup.sh --venv FOLDER FILE...     Python packages, from requirements files
set -eu

# Group, Debian package, and a command that succeeds when it is not needed.
packages='
make make                  command -v make
ccache ccache              command -v ccache
build gcc                  command -v ${CC:-cc}
build libc6-dev            echo "#include <stdio.h>" | ${CC:-cc} -E -
build cmake                command -v cmake
build pkg-config           command -v pkg-config
build libjansson-dev       pkg-config --exists jansson
build libpcre2-dev         pkg-config --exists libpcre2-8
build libutf8proc-dev      pkg-config --exists libutf8proc
build libcurl4-openssl-dev pkg-config --exists libcurl
build libssl-dev           pkg-config --exists libcrypto
build libxxhash-dev        pkg-config --exists libxxhash
build libedit-dev          pkg-config --exists libedit
build libmicrohttpd-dev    pkg-config --exists libmicrohttpd
build libjpeg-dev          pkg-config --exists libjpeg
build libpng-dev           pkg-config --exists libpng
build libwebp-dev          pkg-config --exists libwebpdemux
build libheif-dev          pkg-config --exists libheif
build libexif-dev          pkg-config --exists libexif
build libsqlite3-dev       pkg-config --exists sqlite3
build ca-certificates      ! command -v apt-get || test -s /etc/ssl/certs/ca-certificates.crt
test libcmocka-dev         pkg-config --exists cmocka
test ffmpeg                command -v ffmpeg
test time                  env time true
arm gcc-aarch64-linux-gnu  command -v aarch64-linux-gnu-gcc
arm libc6-dev-arm64-cross  test -e /usr/aarch64-linux-gnu/include/stdio.h
arm qemu-user              command -v qemu-aarch64
amd clang-22               command -v ${AMD_CLANG:-clang-22}
tensix gcc-riscv64-unknown-elf command -v riscv64-unknown-elf-gcc
pack patchelf              command -v patchelf
python python3-venv        python3 -c "import ensurepip, venv"
browser chromium           command -v chromium
lint clang-format          command -v clang-format
lint clang-tidy            command -v clang-tidy
fuzz clang-19              command -v ${CLANG:-clang-19}
fuzz libclang-rt-19-dev    ls $(${CLANG:-clang-19} -print-resource-dir)/lib/*/libclang_rt.fuzzer*
'

install_packages() {
    missing=$(printf '%s' "$packages" | while read -r group package probe; do
        case " $* " in
        *" $group "*) sh -c "$probe" >/dev/null 2>&1 </dev/null || printf ' %s' "$package" ;;
        esac
    done)
    [ -n "$missing" ] || return 0
    sudo=$([ "$(id -u)" = 0 ] || echo sudo)
    if ! command -v apt-get >/dev/null || ! command -v "${sudo:-apt-get}" >/dev/null; then
        echo "Please install these packages (by their Debian names), then run make again:$missing" >&2
        exit 1
    fi
    echo "Installing with ${sudo:+sudo }apt-get:$missing"
    $sudo apt-get update -qq || echo "Some package lists are out of date; going on." >&2
    # shellcheck disable=SC2086
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
        $missing >/dev/null
}

make_venv() {
    folder=$1
    shift
    [ -f "$folder/installed.txt" ] && ! grep -qvxFf "$folder/installed.txt" "$@" && return 0
    install_packages python
    echo "Installing with pip, into $folder: $(cat "$@" | tr '\n' ' ')"
    python3 -m venv "$folder"
    # shellcheck disable=SC2046
    "$folder/bin/pip" install -q --disable-pip-version-check $(printf ' -r %s' "$@")
    cat "$@" >>"$folder/installed.txt"
}

if [ "${1:-}" = --venv ]; then
    shift
    make_venv "$@"
else
    install_packages "$@"
fi
