# Getting Debian's packages without touching the system's own lists. Sourced by the other scripts.

checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cache=$checkout/.cache/servers

if ! command -v apt-get >/dev/null; then
  echo "error: The real servers come from Debian's apt-get. Run this on Debian 12." >&2
  exit 2
fi

own_lists=(-o Dir::Etc::SourceList=/dev/null -o "Dir::Etc::SourceParts=$cache/apt/sources"
  -o "Dir::State::Lists=$cache/apt/lists" -o "Dir::Cache=$cache/apt"
  -o "APT::Sandbox::User=$(id -un)")

# The one step that needs root. It is skipped when nothing is missing.
install_packages() {
  local missing as_root=()
  missing=$(comm -23 <(printf '%s\n' "$@" | sort -u) \
    <(dpkg-query -Wf '${db:Status-Status} ${Package}\n' | sed -n 's/^installed //p' | sort -u))
  [ -n "$missing" ] || return 0
  echo "Installing" $missing
  [ "$(id -u)" = 0 ] || as_root=(sudo)
  mkdir -p "$cache"
  "${as_root[@]}" apt-get update -qq
  # CI's machine is thrown away, so dpkg need not wait for the disk after each file.
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq \
    ${CI:+-o Dpkg::Options::=--force-unsafe-io} \
    -o DPkg::Lock::Timeout=600 --no-install-recommends $missing >"$cache/install.log"
}

update_own_lists() (
  [ ! -f "$cache/apt/updated" ] || return 0
  mkdir -p "$cache"/apt/{lists/partial,sources}
  exec 8>"$cache/apt/updating"
  flock 8
  for file in /etc/apt/sources.list /etc/apt/sources.list.d/*; do
    grep -qs debian-archive-keyring "$file" || [ "$file" = /etc/apt/sources.list -a -f "$file" ] ||
      continue
    sed -E 's/^Types: deb$/Types: deb deb-src/; s/^deb (.*)/&\ndeb-src \1/' "$file" \
      >"$cache/apt/sources/$(basename "$file")"
  done
  apt-get -qq "${own_lists[@]}" update
  touch "$cache/apt/updated"
)

# Into stock/, so that no service starts.
unpack_packages() (
  for package; do
    [ -f "$cache/unpacked/$package" ] || wanted+=("$package")
  done
  [ -v wanted ] || return 0
  update_own_lists
  mkdir -p "$cache/unpacked"
  cd "$cache"
  exec 9>lock
  flock 9
  apt-get -qq "${own_lists[@]}" download "${wanted[@]}"
  for package in "${wanted[@]}"; do
    dpkg -x "$package"_*.deb stock
    rm "$package"_*.deb
    chmod -R ug-s stock  # Exim is set-user-id root in its package
    touch "unpacked/$package"
  done
)

# Into the current folder. A mirror may lack the newest source, so older ones are tried next.
download_source() {
  local version
  update_own_lists
  for version in $(apt-cache "${own_lists[@]}" showsrc "$1" | sed -n 's/^Version: //p' | sort -rV); do
    apt-get -qq "${own_lists[@]}" source "$1=$version" && return
  done
  return 1
}
