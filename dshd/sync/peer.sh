#!/bin/sh
# The peer's side of a dshd memory sync, for a machine that has only git: dsh-mem-sync FOLDER REMOTE BRANCH
# It fast-forwards, commits, and pushes to a branch of its own. Every merge is left to the machine that calls it.
set -eu
trap '' HUP PIPE # A dropped link must not cut a checkout short.
export GIT_TERMINAL_PROMPT=0 GIT_LITERAL_PATHSPECS=1
say() { printf 'dsh-mem-sync: %s\n' "$*" || :; }
fail() { printf '%s\n' "$*" >&2; exit 1; }
allowed() { printf '%s\n' "${DSH_SYNC_ALLOW:-}" | grep -qxF -e "$1"; }

# Called again by xargs, with files that have changed: print those that may be committed.
if [ "$1" = --screen ]; then
    shift
    keys='(^|[^A-Za-z0-9])(sk-((ant|proj|svcacct|admin|or-v1|kimi)-[A-Za-z0-9_-]{24}|[A-Za-z0-9]{32})|gh[pousr]_[A-Za-z0-9]{36}|github_pat_[A-Za-z0-9_]{50}|A[KS]IA[A-Z0-9]{16})|-----BEGIN [A-Z0-9 ]*PRIVATE KEY'
    for file; do
        why=
        case /$file in
        */) why=nested-repository file=${file%/} ;;
        */.env.example | */.env.sample | */.env.template) ;;
        */.env | */.env.*) git cat-file -e "HEAD:$file" 2>/dev/null || why=key ;;
        esac
        if [ -f "./$file" ] && [ ! -L "./$file" ]; then
            if [ "$(wc -c <"./$file")" -gt 10485760 ]; then
                [ "$(git cat-file -s "HEAD:$file" 2>/dev/null || echo 0)" -gt 10485760 ] || why=too-large
            elif grep -Eq -e "$keys" "./$file"; then
                [ "$(grep -Ec -e "$keys" "./$file")" -le "$(git cat-file blob "HEAD:$file" 2>/dev/null | grep -Ec -e "$keys")" ] || why=key
            fi
        elif [ ! -L "./$file" ] && [ -z "$why" ]; then
            continue
        fi
        if [ -z "$why" ] || allowed "/$why/$file"; then printf '%s\0' "$file"; else say "held $why $file" >&2; fi
    done
    exit
fi

# Called again by xargs, with files that are about to change. Git would unlink each and then write it, losing a line
# appended in between. So each is swapped by one rename, and the replaced one stays under $stage/old for `rescue`.
if [ "$1" = --swap ]; then
    stage=$2 tip=$3
    shift 3
    [ $# -le 500 ] || exit 0 # Each takes five processes.
    for file; do # Whatever is passed over here, git replaces or refuses to.
        [ -f "./$file" ] && [ ! -L "./$file" ] && [ ! -L "$stage/new/$file" ] && [ ! -d "$stage/new/$file" ] || continue
        cmp -s "./$file" "$stage/base/$file" || exit 0
    done
    for file; do
        shift
        old=$stage/old/$file new=$stage/new/$file
        [ -f "./$file" ] && [ ! -L "./$file" ] && [ ! -L "$new" ] && [ ! -d "$new" ] || continue
        [ -d "${old%/*}" ] || mkdir -p "${old%/*}"
        if [ -f "$new" ]; then
            [ -z "$(find "./$file" ! -perm -044)" ] || chmod go= "$new" # A private file stays private.
            ln "./$file" "$old" 2>/dev/null || continue
            mv -f "$new" "./$file"
        else
            mv "./$file" "$old"
            case $file in */*) rmdir -p "./${file%/*}" 2>/dev/null || : ;; esac
        fi
        set -- "$@" "$file"
    done
    [ $# = 0 ] || git reset -q "$tip" -- "$@"
    exit
fi

# Called again by find, with replaced files: keep what a writer, who had one open during the swap, has put into it.
if [ "$1" = --rescue ]; then
    stage=$2
    shift 2
    for old; do
        file=${old#"$stage/old/"}
        base=$stage/base/$file
        if [ "$old" -ef "./$file" ] || cmp -s "$old" "$base"; then continue; fi
        size=$(($(wc -c <"$base")))
        mkdir -p "$(dirname "./$file")"
        if [ "$size" = 0 ] || head -c "$size" "$old" | cmp -s - "$base"; then
            tail -c "+$((size + 1))" "$old" >>"./$file"
        else
            cp "$old" "./$file.conflict-$(git hash-object --no-filters "$old" | cut -c1-7)"
        fi
        rm -f "$old"
    done
    exit
fi

say dshd
case $0 in /*) self=$0 ;; *) self=$PWD/$0 ;; esac
cd "$1"
remote=$2 branch=$3 tip=refs/remotes/$2/$3 seen=refs/dshd/seen/$2/$3
[ -e .git ] || fail "$1 is not the top of a git repository."
dir=$(git rev-parse --git-dir)

lock=$dir/dshd-sh.lock tries=0
until (set -C && echo $$ >"$lock") 2>/dev/null; do
    owner=$(cat "$lock" 2>/dev/null) || owner=
    if { [ -n "$owner" ] && ! kill -0 "$owner" 2>/dev/null; } || [ -n "$(find "$lock" -mmin +15 2>/dev/null)" ]; then
        rm -f "$dir/index.lock" "$dir/HEAD.lock" "$dir/refs/heads/$branch.lock" "$lock" # Left by a killed run.
    elif [ $((tries += 1)) -gt 60 ]; then
        fail "Another sync holds $lock."
    else
        sleep 1
    fi
done
trap 'rm -f "$lock"' EXIT

stage=$(cd "$dir" && pwd)/dshd-sh-stage
rescue() {
    [ -d "$stage" ] || return 0
    [ ! -d "$stage/old" ] || find "$stage/old" -type f -exec sh "$self" --rescue "$stage" {} +
    rm -rf "$stage"
}
extract() (
    export GIT_INDEX_FILE="$stage/index"
    git read-tree "$1"
    git checkout-index --prefix="$stage/$2/" -z --stdin
)
swap() {
    mkdir "$stage"
    git diff-tree -r -z --name-only --diff-filter=MD HEAD "$tip" >"$stage/changing"
    [ -s "$stage/changing" ] || return 0
    # Only git knows how to write files whose attributes arrive with them.
    ! grep -qF .gitattributes "$stage/changing" || return 0
    extract HEAD base <"$stage/changing"
    git diff-tree -r -z --name-only --diff-filter=M HEAD "$tip" | extract "$tip" new
    xargs -0 sh "$self" --swap "$stage" "$tip" <"$stage/changing"
}
rescue # After a killed run.

for open in rebase-merge rebase-apply MERGE_HEAD CHERRY_PICK_HEAD REVERT_HEAD; do
    [ ! -e "$dir/$open" ] || fail "A git operation is open in $1 ($open). Finish it there."
done
[ -z "$(git ls-files -u)" ] || fail "$1 has unmerged files. Settle them there."
[ "$(git symbolic-ref -q HEAD)" = "refs/heads/$branch" ] || fail "$1 is not on the branch $branch."

git fetch -q --prune --no-tags "$remote" "+refs/heads/*:refs/remotes/$remote/*"
if shared=$(git merge-base HEAD "$seen" 2>/dev/null) && ! git merge-base --is-ancestor "$shared" "$tip" 2>/dev/null; then
    fail "The remote has lost commits that $1 still has. Nothing was pushed."
fi
# Git refuses if that would replace uncommitted text. The commit below then goes to the caller, who merges it.
refusal=
before=$(git rev-parse -q --verify HEAD) || :
if shared=$(git rev-parse -q --verify "$tip"); then
    if [ "$shared" != "$before" ]; then
        ! git merge-base --is-ancestor HEAD "$tip" 2>/dev/null || swap
        refusal=$(git merge -q --ff-only --no-autostash --no-overwrite-ignore "$tip" 2>&1) && refusal=
        rescue
    fi
    git update-ref "$seen" "$tip"
fi

deletions=$dir/dshd-deletions-held holding=
[ ! -e "$deletions" ] || tr '\0' '\n' <"$deletions" | while IFS= read -r file; do
    [ ! -f "./$file" ] || git diff --quiet "$before" HEAD -- "$file" || say "restored deleted-here $file"
done
if [ -n "$(git status --porcelain -uall)" ]; then
    git ls-files -z -d | git update-index --force-remove -z --stdin
    git ls-files -z -m -o --exclude-standard | xargs -0 sh "$self" --screen | git update-index --add --remove --replace -z --stdin
    deleted() { git -c core.quotePath=false diff --cached -M --diff-filter=D --name-only "$@"; }
    if gone=$(($(deleted | wc -l))) && [ "$gone" -gt 0 ] && ! allowed /mass-deletion; then
        all=$(($(git ls-tree -r HEAD | wc -l)))
        if [ -e "$deletions" ] || [ "$gone" -eq "$all" ] || [ "$gone" -ge 100 ] || { [ "$gone" -ge 5 ] && [ $((gone * 2)) -gt "$all" ]; } ||
            { deleted | grep -qv '^"\{0,1\}\.' && ! git ls-files | grep -qv '^"\{0,1\}\.'; }; then # Only dot files are left.
            deleted | sed 's/^/dsh-mem-sync: held mass-deletion /'
            deleted -z >"$deletions" && holding=1
            git reset -q --pathspec-from-file="$deletions" --pathspec-file-nul
        fi
    fi
    if ! git diff --cached --quiet; then
        git config user.name >/dev/null || export GIT_AUTHOR_NAME='DSH Memory Sync' GIT_COMMITTER_NAME='DSH Memory Sync'
        git config user.email >/dev/null || export GIT_AUTHOR_EMAIL=memory-sync@localhost GIT_COMMITTER_EMAIL=memory-sync@localhost
        git rev-parse -q --verify HEAD >/dev/null && first= || first='First sync of this folder.'
        git commit -q --no-gpg-sign -m "sync: ${DSH_SYNC_NAME:-peer} $(date +%Y-%m-%dT%H:%M:%S%z)" -m "$first"
    fi
fi
[ -n "$holding" ] || rm -f "$deletions"

if git rev-parse -q --verify HEAD >/dev/null && ! git merge-base --is-ancestor HEAD "$tip" 2>/dev/null; then
    git push -q "$remote" "+HEAD:refs/heads/dshd-peer/$branch/$(uname -n | tr -cd A-Za-z0-9-)-peer"
    [ -z "$refusal" ] || say behind
elif [ -n "$refusal" ]; then
    fail "$refusal"
fi
