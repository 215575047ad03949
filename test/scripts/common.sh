# shellcheck shell=bash
# Sourced by every script here: moves to the top of the checkout and prepares the cache.

shopt -s inherit_errexit
cd "$(dirname "${BASH_SOURCE[0]}")/../.." || exit

# Root's servers run as postgres, which cannot read root's home.
umask 022
if ((EUID == 0)); then
	: "${OUTBOX_CACHE:=/var/cache/outbox-dev}"
else
	: "${OUTBOX_CACHE:=${XDG_CACHE_HOME:-$HOME/.cache}/outbox-dev}"
fi
export OUTBOX_CACHE
mkdir -p "$OUTBOX_CACHE"

die() {
	echo "$*" >&2
	exit 1
}

# once DIRECTORY COMMAND...: have COMMAND fill DIRECTORY, unless this or another checkout already has.
once() {
	local directory=$1
	shift
	(
		flock 9
		if [[ ! -e $directory/.complete ]]; then
			rm -rf "$directory"
			"$@" >&2
			touch "$directory/.complete"
		fi
	) 9>"$directory.lock"
}

# version_of COMMAND...: the first version number that COMMAND prints, or 0.
version_of() {
	local pattern='[0-9]+(\.[0-9]+)*'
	[[ $("$@" 2>/dev/null) =~ $pattern ]] && echo "${BASH_REMATCH[0]}" || echo 0
}

# use_python NAME PIP_ARGUMENT...: put a virtual environment with those packages on PATH.
use_python() {
	local venv
	venv=$OUTBOX_CACHE/venv-$1-$(version_of python3 --version)
	shift
	once "$venv" python3 -m venv "$venv"
	local stamp
	stamp=$venv/.has-$(cksum <test/requirements.txt | cut -d' ' -f1)
	if [[ ! -e $stamp ]]; then
		flock "$venv.lock" "$venv/bin/pip" install --quiet --disable-pip-version-check "$@" >&2
		touch "$stamp"
	fi
	export PATH=$venv/bin:$PATH PYTHONPATH=$PWD/test
}

# need PACKAGE...: install the Debian packages that are missing; on other systems, only name them.
need() {
	if ! command -v apt-get >/dev/null; then
		echo "Not Debian or Ubuntu. This needs your system's equivalents of: $*" >&2
		return
	fi
	local package missing=() as_root=()
	for package; do
		[[ $(dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
			missing+=("$package")
	done
	((${#missing[@]})) || return 0

	echo "Installing ${missing[*]}" >&2
	((EUID == 0)) || as_root=(sudo)
	"${as_root[@]}" test/scripts/apt-install "${missing[@]}" >&2
}

# Install a compiler, the libraries and, unless PG_CONFIG names a private one, PostgreSQL. Sets PGVERSION.
need_server() {
	need make gcc libc6-dev librdkafka-dev libpcre2-dev python3-venv ca-certificates postgresql-common
	export PG_CONFIG=${PG_CONFIG:-pg_config}
	# Debian's pg_config describes the newest server whose programs are installed.
	local bindir
	bindir=$("$PG_CONFIG" --bindir 2>/dev/null) || true
	if [[ $bindir =~ ^/usr/lib/postgresql/([0-9]+)/ ]]; then
		PGVERSION=${BASH_REMATCH[1]}
	elif [[ -x /usr/share/postgresql-common/supported-versions ]]; then
		PGVERSION=$(/usr/share/postgresql-common/supported-versions 2>/dev/null | tail -n 1)
	else
		PGVERSION=NN
	fi
	if [[ ! -x $bindir/postgres || $bindir == /usr/lib/postgresql/* ]]; then
		need "postgresql-$PGVERSION" "postgresql-server-dev-$PGVERSION"
	fi
}

need_test_packages() {
	need_server
	local packages
	mapfile -t packages < <(sed "/^#/d; /^$/d; s/PGVERSION/$PGVERSION/" test/packages.txt)
	need "${packages[@]}"
	command -v mvn >/dev/null || need maven
	use_test_environment
}

use_test_environment() {
	need_version "$(<.python-version)" python python3 --version
	need_version 25 openjdk javac --version
	use_python test --requirement test/requirements.txt
}

# conda_environment NAME PACKAGE...: print the directory of an environment with those conda-forge packages.
conda_environment() {
	local directory=$OUTBOX_CACHE/conda-$1
	shift
	command -v micromamba >/dev/null || die "This needs micromamba on PATH, to get $* from conda-forge."
	once "$directory" micromamba create --yes --quiet --prefix "$directory" --channel conda-forge "$@"
	echo "$directory"
}

# need_version VERSION PACKAGE COMMAND...: unless COMMAND prints that version or a later one, put conda-forge's on PATH.
need_version() {
	local least=$1 package=$2 directory
	shift 2
	if ! printf '%s\n' "$least" "$(version_of "$@")" | sort --check=quiet --version-sort; then
		directory=$(conda_environment "$package-$least" "$package=$least")
		PATH=$directory/bin:$PATH
	fi
}

# each COMMAND ITEM...: run COMMAND for every item, even after a failure, and then name those that failed.
each() {
	local command=$1 item failed=() status
	shift
	for item; do
		echo "== $item"
		# Tested in a condition, the command would run without errexit.
		set +e
		(
			set -e
			"$command" "$item"
		)
		status=$?
		set -e
		((status == 0)) || failed+=("$item")
	done
	((${#failed[@]} == 0)) || die "FAILED: ${failed[*]}"
}
