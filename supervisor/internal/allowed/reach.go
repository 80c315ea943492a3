package allowed

import (
	"cmp"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"agent-supervisor/internal/credential"
	"agent-supervisor/internal/text"
	"agent-supervisor/policy"
)

func (l *list) network(n policy.Network) {
	l.add("network.mode", string(n.Mode))
	for _, host := range n.Allow {
		l.from(host.Origin.String(), "network.allow", host.String())
	}
	for _, d := range n.Downloads {
		l.from(d.Origin.String(), "network.downloads", d.Host+withoutTokens(d.Path))
	}
	l.add("network.ask", unlessZero(n.Ask))
	ports := n.Ports()
	for _, port := range n.Publish {
		l.add("network.publish", fmt.Sprint(port, ":", ports[port]))
	}
	for _, r := range n.Routes {
		key := "network.routes." + r.Name
		l.add(key+".upstream", site(r.Upstream))
		l.add(key+".url_env", r.URLEnv)
		l.add(key+".key_env", r.KeyEnv)
		l.add(key+".header", r.Header)
	}
}

func (l *list) credential(c policy.Credential) {
	origin, key := c.Origin.String(), "credentials."+c.Name
	l.from(origin, "credentials", c.Name)
	for _, host := range c.Hosts {
		l.from(host.Origin.String(), key+".hosts", host.String())
	}
	l.add(key+".from.env", c.From.Env)
	l.add(key+".from.file", c.From.File)
	l.add(key+".from.command", program(c.From.Command))
	l.add(key+".from.lifetime", unlessZero(c.From.Lifetime))
	l.add(key+".env", c.Env)
	for _, call := range c.Allow {
		l.add(key+".allow", call.Method+" "+withoutTokens(call.Path))
	}
}

// service leaves out how it starts and gets ready, which allows nothing.
func (l *list) service(s policy.Service) {
	origin, key := s.Origin.String(), "services."+s.Name
	l.from(origin, "services", s.Name)
	l.from(origin, key+".aliases", s.Aliases...)
	l.from(origin, key+".image", s.Image)
	l.from(origin, key+".entrypoint", program(s.Entrypoint))
	// For an image, even the first word of the command may be an argument.
	if s.Image == policy.HostImage && s.Entrypoint == nil {
		l.from(origin, key+".command", program(s.Command))
	} else if len(s.Command) > 0 {
		l.from(origin, key+".command", leftOut(s.Command))
	}
	l.from(origin, key+".ready", program(s.Ready))
	l.from(origin, key+".env", slices.Sorted(maps.Keys(s.Env))...)
	for _, port := range s.Ports {
		l.from(origin, key+".ports", fmt.Sprint(cmp.Or(port.Local, port.Port), ":", port.Port))
	}
	l.mounts(key+".views", s.Views)
	for _, volume := range s.Volumes {
		l.from(origin, key+".volumes", strings.TrimPrefix(volume.Name+":"+volume.Target, ":"))
	}
	for _, file := range s.Files {
		l.from(origin, key+".files", file.Target)
	}
}

// program tells only the first word of a command. No pattern knows every way to pass a password.
func program(command []string) string {
	if len(command) == 0 {
		return ""
	}
	// Someone may have written a whole command line as one word.
	if strings.ContainsAny(command[0], " \t\n=") {
		return leftOut(command)
	}
	return strings.TrimSpace(command[0] + " " + leftOut(command[1:]))
}

func leftOut(arguments []string) string {
	if len(arguments) == 0 {
		return ""
	}
	return "[" + text.Count(len(arguments), "argument") + "]"
}

// site cuts a URL back to its scheme and host.
func site(address string) string {
	u, err := url.Parse(address)
	if err != nil {
		return text.CutMark
	}
	short := u.Scheme + "://" + u.Host
	if strings.Trim(u.Path, "/") != "" || u.RawQuery != "" {
		short += "/" + text.CutMark
	}
	return short
}

// withoutTokens is for the paths of APIs that take their key there.
func withoutTokens(path string) string {
	names := strings.Split(path, "/")
	for i, name := range names {
		if credential.Of("", name) != "" {
			names[i] = text.CutMark
		}
	}
	return strings.Join(names, "/")
}
