package forge

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/vektah/gqlparser/v2/ast"
	"github.com/vektah/gqlparser/v2/parser"
)

const (
	// maxQuery and maxTokens are several times those of gh's largest query.
	maxQuery  = 64 << 10
	maxTokens = 10000
	// maxOperations bounds the work, since each operation's fragments are judged anew.
	maxOperations = 10
	// maxClaims is the most nodes that GitHub looks up at once.
	maxClaims = 100
)

// judgeGraphQL judges every operation of a request, whichever of them the server will run.
func (g GitHub) judgeGraphQL(body string) ([]claim, error) {
	request, err := parseObject(body)
	if err == nil {
		err = request.only("query variables operationName")
	}
	if err != nil {
		return nil, err
	}
	variables := request.fields["variables"]
	if variables.isSet && variables.fields == nil {
		return nil, errors.New("the variables must be a JSON object")
	}
	document, err := parseQuery(request.fields["query"].text)
	if err != nil {
		return nil, err
	}
	var claims []claim
	for _, definition := range document.Operations {
		o := operation{GitHub: g, fragments: document.Fragments, variables: map[string]value{}, judged: map[spread]bool{}}
		if err := o.judge(definition, variables.fields); err != nil {
			return nil, err
		}
		claims = append(claims, o.claims...)
	}
	if len(claims) > maxClaims {
		return nil, fmt.Errorf("a query may name at most %d nodes", maxClaims)
	}
	return claims, nil
}

func parseQuery(query string) (*ast.QueryDocument, error) {
	// Parsers differ on where a block string ends, and on which characters end a comment.
	odd := func(r rune) bool { return r != '\n' && r != '\t' && !unicode.IsPrint(r) }
	if strings.Contains(query, `"""`) || strings.ContainsFunc(strings.ReplaceAll(query, "\r\n", "\n"), odd) {
		return nil, errors.New("a query may hold no block string or unprintable character; pass such text as a variable")
	}
	if len(query) > maxQuery {
		return nil, fmt.Errorf("a query may have at most %d KiB; pass long text as a variable", maxQuery>>10)
	}
	document, err := parser.ParseQueryWithTokenLimit(&ast.Source{Input: query}, maxTokens)
	if err != nil {
		return nil, fmt.Errorf("the query is malformed: %.200s", err.Error())
	}
	if n := len(document.Operations); n == 0 || n > maxOperations {
		return nil, fmt.Errorf("a query must have 1 to %d operations", maxOperations)
	}
	for _, fragment := range document.Fragments {
		if document.Fragments.ForName(fragment.Name) != fragment || len(fragment.VariableDefinition) > 0 {
			return nil, fmt.Errorf("the fragment %.60s is defined twice, or has variables", fragment.Name)
		}
	}
	return document, nil
}

// operation is the state of judging one.
type operation struct {
	GitHub
	fragments ast.FragmentDefinitionList
	variables map[string]value
	// judged keeps fragments that spread each other from multiplying the work.
	judged map[spread]bool
	claims []claim
}

type spread struct {
	fragment string
	at       place
}

func (o *operation) judge(definition *ast.OperationDefinition, given map[string]value) (err error) {
	for _, variable := range definition.VariableDefinitions {
		if _, again := o.variables[variable.Variable]; again {
			return fmt.Errorf("the variable %.60s is defined twice", variable.Variable)
		}
		v, isGiven := given[variable.Variable]
		if !isGiven && variable.DefaultValue != nil {
			if v, err = o.resolve(variable.DefaultValue); err != nil {
				return err
			}
		}
		o.variables[variable.Variable] = v
	}
	switch definition.Operation {
	case ast.Query:
		return o.walk(definition.SelectionSet, atQuery, 0)
	case ast.Mutation:
		return o.walk(definition.SelectionSet, atMutation, 0)
	}
	return errors.New("only queries and mutations are allowed")
}

// walk takes no note of type conditions or directives. They can only leave fields out.
func (o *operation) walk(selections ast.SelectionSet, at place, depth int) (err error) {
	if depth > maxNesting {
		return errors.New("the query is nested too deeply")
	}
	for _, selection := range selections {
		switch s := selection.(type) {
		case *ast.Field:
			var next place
			if next, err = o.enter(s, at); err == nil {
				err = o.walk(s.SelectionSet, next, depth+1)
			}
		case *ast.InlineFragment:
			err = o.walk(s.SelectionSet, at, depth+1)
		case *ast.FragmentSpread:
			err = o.walkFragment(spread{s.Name, at}, depth+1)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (o *operation) walkFragment(s spread, depth int) error {
	if o.judged[s] {
		return nil
	}
	o.judged[s] = true
	fragment := o.fragments.ForName(s.fragment)
	if fragment == nil {
		return fmt.Errorf("the fragment %.60s is not defined", s.fragment)
	}
	return o.walk(fragment.SelectionSet, s.at, depth)
}

// enter judges a field, and returns the place that it leads to.
func (o *operation) enter(field *ast.Field, at place) (place, error) {
	var named ast.ChildValueList
	for _, argument := range field.Arguments {
		named = append(named, &ast.ChildValue{Name: argument.Name, Value: argument.Value})
	}
	arguments, err := o.resolve(&ast.Value{Kind: ast.ObjectValue, Children: named})
	isLeaf := len(field.SelectionSet) == 0
	switch {
	case err != nil:
		return nowhere, err
	case field.Name == "__typename":
		return nowhere, nil
	case at == atQuery:
		return o.enterQuery(field.Name, arguments.fields)
	case at == atMutation:
		return inside, o.checkMutation(field.Name, arguments)
	case isLeaf && at.hasLeaf(field.Name):
		return nowhere, nil
	}
	next := at.follow(field.Name)
	if next == nowhere || isLeaf {
		return nowhere, fmt.Errorf("the field %.60s may not be read there; only %s may be read", field.Name, strings.Join(o.Repos, " and "))
	}
	return next, o.checkBranch(arguments.fields["qualifiedName"].text)
}

func (o *operation) enterQuery(name string, arguments map[string]value) (place, error) {
	switch name {
	case "repository":
		repo := arguments["owner"].text + "/" + arguments["name"].text
		if has(o.Repos, repo) {
			return atRepository, nil
		}
		if has(o.Others, repo) {
			return atOtherRepository, nil
		}
		return nowhere, fmt.Errorf("%.200q is another repository; only %s may be read", repo, strings.Join(o.Repos, " and "))
	case "node":
		return inside, o.claim(pullOrIssue, arguments["id"])
	case "search":
		if !listed("ISSUE ISSUE_ADVANCED", arguments["type"].text) {
			return nowhere, errors.New("only issues and pull requests may be searched")
		}
		return inside, o.checkSearch(arguments["query"].text)
	case "organization":
		if o.hasOwner(arguments["login"].text) {
			return atOwner, nil
		}
	case "viewer", "user":
		return atName, nil
	case "rateLimit":
		return inside, nil
	case "__type", "__schema":
		return inSchema, nil
	}
	return nowhere, fmt.Errorf("the query %.60s is not allowed; only %s may be read", name, strings.Join(o.Repos, " and "))
}

func (o *operation) checkMutation(name string, arguments value) error {
	i := slices.IndexFunc(mutations, func(m mutation) bool { return m.name == name })
	if i < 0 {
		return fmt.Errorf("the mutation %.60s is not allowed; it may only open and comment on pull requests of %s", name, strings.Join(o.Repos, " and "))
	}
	m, input := mutations[i], arguments.fields["input"]
	if err := arguments.only("input"); err != nil {
		return err
	}
	if err := o.checkInput(input, m.subject+" "+m.fields+" clientMutationId"); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	if head := input.fields["headRepositoryId"]; head.isSet {
		if err := o.claim(repositoryNode, head); err != nil {
			return err
		}
	}
	return o.claim(m.needs, input.fields[m.subject])
}

func (o *operation) claim(needs need, id value) error {
	if id.text == "" {
		return errors.New("an ID is missing, or is no string")
	}
	o.claims = append(o.claims, claim{needs: needs, id: id.text})
	return nil
}

// resolve gives an argument the form that it would have as a variable. Nothing that is judged is a list.
func (o *operation) resolve(literal *ast.Value) (value, error) {
	switch literal.Kind {
	case ast.Variable:
		return o.variables[literal.Raw], nil
	case ast.StringValue, ast.EnumValue:
		return textValue(literal.Raw), nil
	case ast.ObjectValue:
	default:
		return value{isSet: literal.Kind != ast.NullValue}, nil
	}
	object := value{isSet: true, fields: map[string]value{}}
	for _, child := range literal.Children {
		if _, again := object.fields[child.Name]; again {
			return object, fmt.Errorf("the argument %.60s is given twice", child.Name)
		}
		member, err := o.resolve(child.Value)
		if err != nil {
			return object, err
		}
		object.fields[child.Name] = member
	}
	return object, nil
}
