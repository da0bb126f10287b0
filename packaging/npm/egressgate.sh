#!/bin/sh
# Runs the binary that npm installed for this platform. Unlike Node, a shell can hand its process over,
# so signals, descriptors and the exit status need no relaying.
case $(uname -sm) in
'Linux x86_64') package=egressgate-linux-x64 ;;
'Linux aarch64') package=egressgate-linux-arm64 ;;
'Darwin x86_64') package=egressgate-darwin-x64 ;;
'Darwin arm64') package=egressgate-darwin-arm64 ;;
*) echo "egressgate: there is no binary for $(uname -sm)" >&2 && exit 125 ;;
esac

here=$(readlink -f "$0")
here=${here%/*}
# A global install nests the dependency, and a project's puts it beside this package.
for binary in "$here/node_modules/$package/egressgate" "${here%/*}/$package/egressgate"; do
    [ ! -x "$binary" ] || exec "$binary" "$@"
done
echo "egressgate: $package is not installed: install egressgate again, without --omit=optional" >&2
exit 125
