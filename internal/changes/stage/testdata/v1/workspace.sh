# Makes the workspace that the sample stage was made in, with the same commit.
export GIT_AUTHOR_NAME=Test GIT_AUTHOR_EMAIL=test@example.com GIT_AUTHOR_DATE='@1700000000 +0000'
export GIT_COMMITTER_NAME=Test GIT_COMMITTER_EMAIL=test@example.com GIT_COMMITTER_DATE='@1700000000 +0000'
umask 022
git init -q -b main
mkdir dir
echo old >edit
echo old >gone
echo moves >dir/file
git add -A
git commit -qm first
