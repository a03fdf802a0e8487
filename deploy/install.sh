#!/usr/bin/env bash
# Installs, upgrades or removes the gpuwatch service. docs/install.md is the manual.
#
# Each version is built in a folder of its own while the old one runs. Switching is one symbolic link, so the way
# back from a failed upgrade is short.
set -euo pipefail
umask 022
PATH=$PATH:/usr/sbin:/sbin

readonly PREFIX=/opt/gpuwatch
readonly CURRENT=$PREFIX/current
readonly COMMAND=/usr/local/bin/gpuwatch
readonly UNIT=/etc/systemd/system/gpuwatch.service
readonly CONFIG=/etc/gpuwatch/config.toml
readonly STATE=/var/lib/gpuwatch
readonly STATE_COPY=/var/lib/gpuwatch.before-upgrade
readonly NOBODY=65534

usage() {
    cat <<END
Usage: sudo deploy/install.sh [--python PATH]
       sudo deploy/install.sh --uninstall [--purge]

Installs gpuwatch from this clone as a systemd service, and starts it. Run it again to upgrade.

  --python PATH  The Python to build on, 3.10 or newer.  [default: the system's]
  --uninstall    Remove the service and the command. The config and the history stay.
  --purge        With --uninstall: remove those too, and the gpuwatch user.
END
}

say() { printf '%s\n' "$*"; }
warn() { printf 'install.sh: %s\n' "$*" >&2; }
fail() { warn "$*"; exit 1; }
bad_usage() { warn "$*; see --help"; exit 2; }

check_machine() {
    [[ $EUID == 0 ]] || fail "needs root; run it with sudo"
    [[ -d /run/systemd/system ]] || fail "systemd is not running here; docs/install.md says how to run without it"
    exec 9>/run/gpuwatch-install.lock
    flock --nonblock 9 || fail "another install.sh is running"
}

service_status() { systemctl show --property StatusText --value gpuwatch; }
owns_command() { [[ $(readlink "$COMMAND") == "$CURRENT/bin/gpuwatch" ]]; }

# ---- Finding a Python ----

# Prints why the service cannot use this Python, or nothing if it can.
python_problem() {
    local check='
import importlib.util, os, sys
places = [os.path.realpath(path) for path in (sys.executable, os.__file__)]
if sys.version_info < (3, 10):
    print("is Python %d.%d" % sys.version_info[:2])
elif any(path.startswith(("/home/", "/root/", "/tmp/", "/var/tmp/")) for path in places):
    print("is in a home or temporary folder, which the service cannot see")
elif any(os.stat(path).st_uid for path in places):
    print("does not belong to root, so its owner could take over the service")
else:
    missing = [name for name in ("ensurepip", "_ctypes", "_sqlite3", "_ssl") if not importlib.util.find_spec(name)]
    print("lacks the module " + missing[0].lstrip("_") if missing else "fine")
'
    local verdict
    verdict=$(setpriv --reuid $NOBODY --regid $NOBODY --clear-groups env "$1" -I -c "$check" 2>/dev/null) || true
    [[ $verdict == fine ]] || say "${verdict:-is not a Python that users other than root can run}"
}

python_candidates() {
    local folder name
    for folder in /usr/bin /usr/local/bin; do
        for name in python3 python3.{20..10}; do
            [[ ! -x $folder/$name ]] || realpath "$folder/$name"
        done
    done
    ! command -v python3 >/dev/null || realpath "$(command -v python3)"
}

python_advice() {
    if command -v apt-get >/dev/null; then
        say "apt-get install python3-venv (Debian 12, Ubuntu 22.04 or newer)"
    elif command -v dnf >/dev/null; then
        say "dnf install python3.12"
    else
        say "your system's package of Python 3.10 or newer, with venv"
    fi
}

# Prints the first usable Python: the one given, or else one of the system's.
find_python() {
    local candidates candidate problem problems=""
    if [[ $1 ]]; then
        candidates=$(command -v -- "$1") || fail "--python: $1 is not a program"
        candidates=$(realpath "$candidates")
    else
        candidates=$(python_candidates | awk '!seen[$0]++')
    fi
    while read -r candidate && [[ $candidate ]]; do
        problem=$(python_problem "$candidate" </dev/null)
        [[ $problem ]] || { say "$candidate"; return; }
        problems+="  $candidate $problem"$'\n'
    done <<<"$candidates"
    fail "the service needs Python 3.10 or newer, and there is none that it can use.
${problems}Install one, or name one with --python PATH. To install: $(python_advice)"
}

# ---- Installing and upgrading ----

build_release() {
    "$python" -I -m venv "$release" || fail "$python could not make a virtual environment in $release"
    "$release/bin/python" -I -m pip install --quiet --disable-pip-version-check --no-input "$clone" ||
        fail "pip could not install gpuwatch, for the reason above"
    cp "$clone/deploy/gpuwatch.service" "$release/"
    "$release/bin/gpuwatch" --version >/dev/null || fail "the new version does not run, for the reason above"
    ! command -v restorecon >/dev/null || restorecon -R "$PREFIX" # SELinux lets systemd start only labelled programs
}

# A config that was broken since the last start would keep the old version from coming back, too.
check_config() {
    CREDENTIALS_DIRECTORY=/run/credentials/gpuwatch.service \
        "$release/bin/gpuwatch" serve --check-config --config "$CONFIG" >/dev/null ||
        fail "the new version refuses the config; correct it, and run this again"
}

add_user_and_config() {
    getent group gpuwatch >/dev/null || groupadd --system gpuwatch
    getent passwd gpuwatch >/dev/null ||
        useradd --system --gid gpuwatch --no-create-home --home-dir "$STATE" --shell /usr/sbin/nologin gpuwatch
    [[ -e $CONFIG ]] || install -D --mode 640 --group gpuwatch "$clone/deploy/config.toml" "$CONFIG"
}

# The new version may migrate the store to a schema that the old one refuses.
copy_state() {
    rm -rf "$STATE_COPY"
    if [[ -d $STATE ]]; then
        cp -a "$STATE/." "$STATE_COPY" || fail "cannot make a safety copy of $STATE"
        has_state_copy=yes
    fi
}

restore_state() {
    if [[ $has_state_copy ]] && ! { find "$STATE/" -mindepth 1 -delete && cp -a "$STATE_COPY/." "$STATE/"; }; then
        warn "cannot put the history back into $STATE; it is safe in $STATE_COPY"
    else
        rm -rf "$STATE_COPY"
    fi
}

save_edited_unit() {
    if [[ -f $UNIT ]] && ! cmp -s "$UNIT" "$CURRENT/gpuwatch.service"; then
        cp --backup=numbered "$UNIT" "$UNIT.edited"
        warn "$UNIT was edited, and is saved as $UNIT.edited; make lasting changes with: systemctl edit gpuwatch"
    fi
}

switch_to() {
    ln -sfn "$1" "$CURRENT.new"
    mv -T "$CURRENT.new" "$CURRENT"
    install --mode 644 "$1/gpuwatch.service" "$UNIT"
    mkdir -p "${COMMAND%/*}"
    ln -sfn "$CURRENT/bin/gpuwatch" "$COMMAND"
    systemctl daemon-reload
}

# systemctl returns once the daemon has taken its first look. Seeing no driver is an alert, and no failure.
start_service() {
    local since
    since=$(date +%s.%6N)
    systemctl reset-failed gpuwatch 2>/dev/null || true
    if ! systemctl start gpuwatch 2>/dev/null || [[ $(service_status) == "sampling fails"* ]]; then
        journalctl --sync || true
        journalctl --unit gpuwatch --since "@$since" --lines 30 --output cat --no-pager >&2
        return 1
    fi
}

stop_service() {
    [[ ! -e $UNIT ]] || systemctl stop gpuwatch
}

# Runs on any exit before the new version is up, Ctrl-C included.
roll_back() {
    trap '' INT TERM HUP PIPE
    set +e
    if [[ $has_stopped ]]; then
        stop_service
        restore_state
        if [[ $previous ]]; then switch_to "$previous"; else remove_program; fi
        [[ ! $was_running ]] || start_service
    fi
    rm -rf "$release"
    rmdir "$PREFIX/releases" "$PREFIX" 2>/dev/null
    if [[ ! $previous ]]; then
        warn "gpuwatch is not installed"
    elif systemctl is-active --quiet gpuwatch; then
        warn "the upgrade failed, and $("$COMMAND" --version) runs as before"
    else
        warn "the upgrade failed; the old version is in place, but is not running"
    fi
    exit 1
}

# The one before stays, because a user's `gpuwatch run` may still be running from it.
remove_older_releases() {
    local folder
    for folder in "$PREFIX"/releases/*; do
        [[ $folder -ef $release || $folder -ef $previous ]] || rm -rf "$folder"
    done
}

install_or_upgrade() {
    [[ -f $clone/pyproject.toml ]] || fail "$clone is not a clone of gpuwatch; run the install.sh that is inside one"
    [[ ! -e $COMMAND ]] || owns_command || fail "$COMMAND was not put there by this installer; move it away first"
    [[ ! -e $UNIT || -d $CURRENT ]] || fail "$UNIT was not put there by this installer; move it away first"
    python=$(find_python "$python")
    previous="" was_running="" has_stopped="" has_state_copy=""
    [[ ! -d $CURRENT ]] || previous=$(readlink "$CURRENT")
    ! systemctl is-active --quiet gpuwatch || was_running=yes

    say "Building gpuwatch from $clone with $python ..."
    mkdir -p "$PREFIX/releases"
    release=$(mktemp --directory "$PREFIX/releases/$(date +%Y%m%d-%H%M%S)-XXX")
    trap roll_back EXIT
    chmod 755 "$release"
    build_release
    add_user_and_config
    [[ ! $was_running ]] || check_config

    say "Starting $("$release/bin/gpuwatch" --version) ..."
    save_edited_unit
    has_stopped=yes
    stop_service
    copy_state
    switch_to "$release"
    start_service || fail "the service did not start, for the reason above"
    systemctl enable --quiet gpuwatch
    trap - EXIT

    rm -rf "$STATE_COPY"
    remove_older_releases
    say "It is running, and starts at boot."
    say "  Status    $(service_status)"
    say "  Settings  $CONFIG, then: sudo systemctl reload gpuwatch"
    say "  Log       sudo journalctl -u gpuwatch"
    say
    "$COMMAND" status || true # the install has succeeded, whatever this finds
}

# ---- Uninstalling ----

remove_program() {
    if [[ -e $UNIT ]]; then
        systemctl disable --quiet --now gpuwatch
        systemctl reset-failed gpuwatch 2>/dev/null || true
    fi
    ! owns_command || rm "$COMMAND"
    rm -rf "$UNIT" "$PREFIX"
    systemctl daemon-reload
}

uninstall() {
    remove_program
    if [[ $purge ]]; then
        rm -rf "${CONFIG%/*}" "$STATE" "$STATE_COPY" "$UNIT.d" "$UNIT".edited*
        systemctl daemon-reload
        ! getent passwd gpuwatch >/dev/null || userdel gpuwatch
        ! getent group gpuwatch >/dev/null || groupdel gpuwatch
        say "gpuwatch is removed, with its config, history and user."
    else
        say "gpuwatch is removed. ${CONFIG%/*}, $STATE and the user stay; add --purge to remove those too."
    fi
}

main() {
    python="" remove="" purge=""
    while (($#)); do
        case $1 in
            --python) [[ ${2-} ]] || bad_usage "--python needs a path"; python=$2; shift ;;
            --python=?*) python=${1#*=} ;;
            --uninstall) remove=yes ;;
            --purge) purge=yes ;;
            -h | --help) usage; return ;;
            *) bad_usage "$1 is not an option" ;;
        esac
        shift
    done
    [[ ! $purge || $remove ]] || bad_usage "--purge goes with --uninstall"
    clone=$(dirname "$(dirname "$(realpath "${BASH_SOURCE[0]}")")")
    check_machine
    if [[ $remove ]]; then uninstall; else install_or_upgrade; fi
}

main "$@"
