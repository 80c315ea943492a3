package cluster

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	authentication "k8s.io/api/authentication/v1"
	authorization "k8s.io/api/authorization/v1"
	"k8s.io/client-go/rest"
)

// What the commands need, each as a verb and a resource.
var (
	runRights = []string{
		"create jobs", "get jobs", "list jobs", "delete jobs", "create configmaps", "list configmaps", "patch configmaps", "delete configmaps",
		"create pods", "list pods", "watch pods", "patch pods", "delete pods",
	}
	secretRights = []string{"create secrets", "patch secrets", "delete secrets"}
	logRights    = []string{"get pods/log"}
	execRights   = []string{"create pods/exec"}
	attachRights = []string{"create pods/attach"}
	fetchRights  = []string{"create pods", "watch pods", "delete pods"}
	queueRights  = []string{"get jobs", "delete jobs", "patch configmaps", "patch pods", "delete pods"}
)

// require names all the rights that the caller lacks, before anything is left half done for want of one.
func (c *Cluster) require(ctx context.Context, rights ...[]string) error {
	var missing []string
	for _, right := range slices.Concat(rights...) {
		verb, resource, _ := strings.Cut(right, " ")
		asked := &authorization.ResourceAttributes{Namespace: c.Namespace, Verb: verb}
		asked.Resource, asked.Subresource, _ = strings.Cut(resource, "/")
		if resource == "jobs" {
			asked.Group = "batch"
		}
		answer := authorization.SelfSubjectAccessReview{Spec: authorization.SelfSubjectAccessReviewSpec{ResourceAttributes: asked}}
		if err := review(ctx, c.core, "authorization.k8s.io/v1/selfsubjectaccessreviews", &answer); err != nil {
			return err
		}
		if !answer.Status.Allowed {
			missing = append(missing, right)
		}
	}
	if len(missing) > 0 {
		return fmt.Errorf("in the namespace %s you lack the right to %s; ask for it to be added to your Role", c.Namespace, strings.Join(missing, ", "))
	}
	return nil
}

// user is the cluster's name for the caller.
func (c *Cluster) user(ctx context.Context) (string, error) {
	var answer authentication.SelfSubjectReview
	err := review(ctx, c.core, "authentication.k8s.io/v1/selfsubjectreviews", &answer)
	return answer.Status.UserInfo.Username, err
}

// review asks one of the questions that anyone may ask about themselves, and fills in the answer.
func review[T any](ctx context.Context, client *rest.RESTClient, resource string, question *T) error {
	content, err := json.Marshal(question)
	if err != nil {
		return err
	}
	result := client.Post().AbsPath("/apis", resource).SetHeader("Content-Type", "application/json").Body(content).Do(ctx)
	if err := result.Error(); err != nil {
		return err
	}
	content, _ = result.Raw()
	return json.Unmarshal(content, question)
}
