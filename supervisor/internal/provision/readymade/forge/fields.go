package forge

// place is where a query stands in GitHub's graph. It says more than the type does: a
// Repository is ours or another, by the way that led to it.
type place uint8

const (
	nowhere place = iota
	atQuery
	atMutation
	atRepository
	// inside is anything that belongs to the repository, such as an issue, a commit or a check.
	inside
	// atOtherRepository is one that ours points to, such as its parent or a pull request's fork.
	atOtherRepository
	// atRelative is a parent, child or blocker of an issue. It may be in another repository, but only people link them.
	atRelative
	// atMention is an issue or pull request that some text refers to. A unit can have its text refer to any.
	atMention
	// atOwner is the account that has the repository.
	atOwner
	// atName is a person, a team or a project.
	atName
	inSchema
)

// listFields lead through a list to its members, and leave the place as it is.
const (
	listFields = "nodes edges node pageInfo"
	listLeaves = " totalCount cursor hasNextPage hasPreviousPage startCursor endCursor"
)

// hasLeaf says whether a field without a selection may be read.
func (p place) hasLeaf(name string) bool {
	switch p {
	case inSchema:
		return true
	case inside:
		// These addresses have a token in them.
		return name != "tarballUrl" && name != "zipballUrl"
	case atRepository:
		// tempCloneToken is the one to keep out.
		return listed(`id databaseId name nameWithOwner description homepageUrl openGraphImageUrl usesCustomOpenGraphImage url sshUrl mirrorUrl
			resourcePath securityPolicyUrl createdAt pushedAt updatedAt archivedAt isBlankIssuesEnabled isSecurityPolicyEnabled hasIssuesEnabled
			hasProjectsEnabled hasWikiEnabled hasDiscussionsEnabled mergeCommitAllowed squashMergeAllowed rebaseMergeAllowed autoMergeAllowed
			forkCount stargazerCount deleteBranchOnMerge diskUsage isArchived isEmpty isFork isInOrganization isMirror isPrivate visibility
			isTemplate isUserConfigurationRepository viewerCanAdminister viewerDefaultCommitEmail viewerDefaultMergeMethod viewerHasStarred
			viewerPermission viewerPossibleCommitEmails viewerSubscription`, name)
	case atOtherRepository:
		return listed("id databaseId name nameWithOwner url sshUrl description isPrivate hasIssuesEnabled hasWikiEnabled viewerPermission"+listLeaves, name)
	case atRelative:
		return listed("id number url title state"+listLeaves, name)
	case atMention:
		return listed("id number url"+listLeaves, name)
	case atOwner, atName:
		return listed("id databaseId login name slug url avatarUrl resourcePath number title body closed optionId"+listLeaves, name)
	}
	return false
}

// follow returns the place that a field with a selection leads to.
func (p place) follow(name string) place {
	if p == inSchema || p != nowhere && p != atRepository && listed(listFields, name) {
		return p
	}
	for _, way := range ways {
		if way.from == p && listed(way.fields, name) {
			return way.to
		}
	}
	return nowhere
}

// ways lists the fields that may be followed. One that can lead to another repository,
// as timelineItems and associatedPullRequests do, must not lead inside.
var ways = []struct {
	from, to place
	fields   string
}{
	{atRepository, inside, `pullRequest pullRequests issue issues issueOrPullRequest label labels milestone milestones issueTypes
		issueTemplates pullRequestTemplates defaultBranchRef ref refs object release releases latestRelease
		codeOfConduct contactLinks fundingLinks licenseInfo repositoryTopics languages primaryLanguage`},
	{atRepository, atOtherRepository, "parent templateRepository forks"},
	{atRepository, atOwner, "owner"},
	{atRepository, atName, "assignableUsers mentionableUsers collaborators suggestedActors watchers projects projectsV2"},

	{inside, inside, `pullRequest pullRequestReview comment commentEdge comments thread reviewThreads replyTo reviews latestReviews
		latestOpinionatedReviews reviewRequests reactionGroups labels milestone issueType subIssuesSummary autoMergeRequest files
		baseRef branchProtectionRule target commit commits mergeCommit potentialMergeCommit originalCommit parents history authors committer tree entries object
		statusCheckRollup contexts checkRunCountsByState statusContextCountsByState checkSuite checkSuites checkRuns annotations steps workflowRun workflow topic`},
	{inside, atOtherRepository, "repository baseRepository headRepository"},
	{inside, atRelative, "parent subIssues blockedBy blocking"},
	{inside, atMention, "closingIssuesReferences closedByPullRequestsReferences"},
	{inside, atName, `author editor user users assignees assignedActors mergedBy enabledBy resolvedBy headRepositoryOwner headRef requestedReviewer
		suggestedActors suggestedReviewerActors projectCards projectItems`},

	{atOtherRepository, atName, "owner defaultBranchRef"},
	{atRelative, atOtherRepository, "repository"},
	{atMention, atOtherRepository, "repository"},
	{atOwner, atName, "team teams"},
	{atName, atName, "organization reviewer user project column fieldValueByName"},
}

// mutation is one that may be run.
type mutation struct {
	name string
	// subject is the input's field for what is changed, which must be what the mutation needs.
	subject string
	needs   need
	fields  string
}

var mutations = []mutation{
	{"createPullRequest", "repositoryId", repositoryNode, "title body draft baseRefName headRefName headRepositoryId maintainerCanModify"},
	{"updatePullRequest", "pullRequestId", ownPull, "title body baseRefName maintainerCanModify assigneeIds labelIds milestoneId"},
	{"markPullRequestReadyForReview", "pullRequestId", ownPull, ""},
	{"convertPullRequestToDraft", "pullRequestId", ownPull, ""},
	{"requestReviews", "pullRequestId", ownPull, "userIds botIds teamIds union"},
	{"requestReviewsByLogin", "pullRequestId", ownPull, "userLogins botLogins teamSlugs union"},
	{"replaceActorsForAssignable", "assignableId", ownPull, "actorIds actorLogins"},
	{"addLabelsToLabelable", "labelableId", ownPull, "labelIds"},
	{"removeLabelsFromLabelable", "labelableId", ownPull, "labelIds"},
	{"addComment", "subjectId", anyPull, "body"},
	{"updateIssueComment", "id", ownComment, "body"},
	{"addPullRequestReview", "pullRequestId", anyPull, "body event commitOID comments threads"},
	{"addPullRequestReviewThreadReply", "pullRequestReviewThreadId", reviewThread, "body"},
}
