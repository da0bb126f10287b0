#!/bin/bash
# build.sh FOLDER [BINARY]: makes the release files for this machine's system and processor in FOLDER.
# With BINARY, that is packed and nothing is compiled. docs/install.md lists the files and the tools.
set -euo pipefail
umask 022
mkdir -p "${1:?usage: build.sh FOLDER [BINARY]}"
out=$(realpath "$1")
binary=${2:+$(realpath "$2")}
cd "$(dirname "$0")/.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

case $(uname -sm) in
'Linux x86_64') target=x86_64-unknown-linux-musl os=linux cpu=x64 debian_cpu=amd64 ;;
'Linux aarch64') target=aarch64-unknown-linux-musl os=linux cpu=arm64 debian_cpu=arm64 ;;
'Darwin x86_64') target=x86_64-apple-darwin os=darwin cpu=x64 ;;
'Darwin arm64') target=aarch64-apple-darwin os=darwin cpu=arm64 ;;
*) echo "there is no release for $(uname -sm)" >&2 && exit 1 ;;
esac
field() { sed -n "s/^$1 = \"\(.*\)\"/\1/p" Cargo.toml; }
version=$(field version)
description=$(field description)

compile() {
    local options=(--release --locked --bin egressgate --target "$target")
    if [ "$os" = linux ]; then
        # Zig supplies musl. It ignores -static-pie, and without -pie the addresses would not be randomised.
        cargo-zigbuild rustc "${options[@]}" -- -C link-self-contained=no -C link-arg=-pie
    else
        cargo build "${options[@]}"
    fi
    binary=${CARGO_TARGET_DIR:-target}/$target/release/egressgate
}

pack_archive() {
    mkdir -p "$work/archive/completions"
    install -m 755 "$binary" "$work/archive/egressgate"
    cp LICENSE "$work/archive"
    python3 packaging/notices.py "$target" >"$work/archive/NOTICES"
    "$binary" generate man >"$work/archive/egressgate.1"
    for shell in bash fish zsh; do
        "$binary" generate completions "$shell" >"$work/archive/completions/$shell"
    done
    (cd "$work/archive" && "$(command -v gtar || echo tar)" --owner=0 --group=0 --numeric-owner -czf "$out/egressgate-$version-$target.tar.gz" -- *)
}

pack_deb() {
    local from=$work/archive root=$work/deb
    local share=$root/usr/share
    install -D "$from/egressgate" "$root/usr/bin/egressgate"
    install -Dm644 "$from/completions/bash" "$share/bash-completion/completions/egressgate"
    install -Dm644 "$from/completions/fish" "$share/fish/vendor_completions.d/egressgate.fish"
    install -Dm644 "$from/completions/zsh" "$share/zsh/vendor-completions/_egressgate"
    install -Dm644 config/apparmor/egressgate "$share/egressgate/apparmor-profile"
    mkdir -p "$share"/{man/man1,doc/egressgate} "$root"/{DEBIAN,usr/lib/systemd/user}
    gzip -9n <"$from/egressgate.1" >"$share/man/man1/egressgate.1.gz"
    cat "$from"/{LICENSE,NOTICES} >"$share/doc/egressgate/copyright"
    sed '1d; s|%h/.cargo/bin/|/usr/bin/|' config/service/egressgate.service >"$root/usr/lib/systemd/user/egressgate.service"
    install packaging/debian/{postinst,prerm} "$root/DEBIAN"
    cat >"$root/DEBIAN/control" <<CONTROL
Package: egressgate
Version: $(tr - '~' <<<"$version")
Architecture: $debian_cpu
Maintainer: egressgate maintainers
Installed-Size: $(du -sk "$root/usr" | cut -f1)
Depends: ca-certificates
Section: net
Priority: optional
Description: $description
CONTROL
    # Debian 11's dpkg cannot read zstd, which is Ubuntu's default.
    dpkg-deb --root-owner-group -Zgzip --build "$root" "$out/egressgate_${version}_$debian_cpu.deb" >/dev/null
}

# npm_pack NAME MORE-JSON FILE...
npm_pack() {
    mkdir "$work/$1"
    cp LICENSE "${@:3}" "$work/$1"
    echo "{\"name\": \"egressgate\", \"description\": \"$description\", \"license\": \"Apache-2.0\", $2}" |
        python3 -m json.tool >"$work/$1/package.json"
    npm pack --silent --pack-destination "$out" "$work/$1" >/dev/null
}

# Each platform's binary is a version of the one package, so that only one name has to be owned.
pack_npm() {
    local platform platforms=
    for platform in {linux,darwin}-{x64,arm64}; do
        platforms+="${platforms:+, }\"egressgate-$platform\": \"npm:egressgate@$version-$platform\""
    done
    npm_pack launcher "\"version\": \"$version\", \"bin\": {\"egressgate\": \"egressgate.sh\"},
        \"os\": [\"linux\", \"darwin\"], \"optionalDependencies\": {$platforms}" packaging/npm/egressgate.sh
    npm_pack platform "\"version\": \"$version-$os-$cpu\", \"os\": [\"$os\"], \"cpu\": [\"$cpu\"]" "$work"/archive/{egressgate,NOTICES}
}

[ -n "$binary" ] || compile
pack_archive
[ "$os" != linux ] || pack_deb
pack_npm
cd "$out"
shasum -a 256 egressgate* | tee SHA256SUMS
