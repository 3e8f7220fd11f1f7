// Package config reads, checks and edits config.toml, and builds a runner's settings from flags,
// the environment and a template. The settings themselves are declared in package common.
package config

import (
	"reflect"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gitlabrunner/gitlab-runner/common"
)

// A setting is a key or a table of config.toml, as its field in package common declares it.
type setting struct {
	key    string
	path   string // the keys from the top of the file, without indexes
	field  reflect.StructField
	parent *setting

	// children are the settings of a table, or of each table in a list.
	children []*setting
}

var (
	durationType = reflect.TypeFor[time.Duration]()
	timeType     = reflect.TypeFor[time.Time]()
)

// schema returns the top of the file.
var schema = sync.OnceValue(func() *setting {
	top := &setting{field: reflect.StructField{Type: reflect.TypeFor[common.Config]()}}
	top.addChildren()
	return top
})

func (s *setting) addChildren() {
	table := s.elem()
	if table.Kind() != reflect.Struct || table == timeType {
		return
	}
	for field := range table.Fields() {
		key := field.Tag.Get("toml")
		child := &setting{key: key, path: JoinKey(s.path, key), field: field, parent: s}
		child.addChildren()
		s.children = append(s.children, child)
	}
}

// elem returns the type of the setting's value, or of each of its values.
func (s *setting) elem() reflect.Type {
	t := s.field.Type
	for t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice || t.Kind() == reflect.Map {
		t = t.Elem()
	}
	return t
}

func (s *setting) isTable() bool { return len(s.children) > 0 }
func (s *setting) isList() bool  { return s.field.Type.Kind() == reflect.Slice }
func (s *setting) isMap() bool   { return s.field.Type.Kind() == reflect.Map }

func (s *setting) tag(name string) string { return s.field.Tag.Get(name) }

// child finds a setting without regard to letter case. Below an unknown table, which is nil, it finds none.
func (s *setting) child(key string) *setting {
	if s == nil {
		return nil
	}
	i := slices.IndexFunc(s.children, func(c *setting) bool {
		return len(c.key) == len(key) && strings.EqualFold(c.key, key)
	})
	if i < 0 {
		return nil
	}
	return s.children[i]
}

// descendants lists all that is below s, each table before its content.
func (s *setting) descendants() []*setting {
	var all []*setting
	for _, child := range s.children {
		all = append(append(all, child), child.descendants()...)
	}
	return all
}

// header returns the line that opens a table.
func (s *setting) header() string {
	if s.isList() {
		return "[[" + s.path + "]]"
	}
	return "[" + s.path + "]"
}

// help returns the setting's description, or the reason why it has no effect.
func (s *setting) help() string {
	if entry, ok := unsupportedKey(s.path); ok {
		return "No effect: " + entry.Reason + "."
	}
	if resource, ok := strings.CutSuffix(s.key, "_overwrite_max_allowed"); ok {
		return "Most that a job may set in KUBERNETES_" + strings.ToUpper(resource) + "."
	}
	return s.tag("help")
}

// flagName returns the setting's flag or, for a table, the prefix of its flags.
func (s *setting) flagName() (string, bool) {
	if s == runnerSchema() {
		return "", true
	}
	if s.parent == nil || (s.parent.isList() && s.parent != runnerSchema()) {
		return "", false
	}
	prefix, ok := s.parent.flagName()
	own, renamed := s.field.Tag.Lookup("flag")
	if !ok || own == "-" {
		return "", false
	}
	if !renamed {
		own = kebab(s.key)
	}
	return strings.Trim(prefix+"-"+own, "-"), true
}

// envName returns the variable that stands in for the setting's flag, or "" if there is none.
func (s *setting) envName() string {
	flag, ok := s.flagName()
	switch own := s.tag("env"); {
	case !ok || own == "-":
		return ""
	case own != "":
		return own
	case s.parent == runnerSchema():
		flag = "runner-" + flag
	}
	return strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

func runnerSchema() *setting { return schema().child("runners") }

var wordBreak = regexp.MustCompile(`([a-z])([A-Z])`)

func kebab(key string) string {
	return strings.ToLower(strings.ReplaceAll(wordBreak.ReplaceAllString(key, "$1-$2"), "_", "-"))
}
