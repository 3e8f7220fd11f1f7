package moa

import (
	"runtime"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var largeInput = strings.Repeat("x", 512<<10)

func names() map[string]any {
	var deep any
	for range MaxDepth {
		deep = []any{deep}
	}
	return map[string]any{
		"job": map[string]any{"inputs": map[string]any{
			"target": "staging", "replicas": 3.0, "dry": false, "empty": "", "odd-name": "odd", "type": "web", "größe": 2.0,
			"tags": []any{"a", "b"}, "server": map[string]any{"host": "db", "ports": []any{80.0, 443.0}},
			"template": "${{ 1 + 1 }} \\${{", "password": Sensitive{},
		}},
		"large": largeInput, "deep": deep, "zeros": make([]any, 100_000),
	}
}

func interpolate(text string) (string, error) { return NewInterpolator(names()).Interpolate(text) }

var expressions = map[string]map[string]string{
	"literals": {
		`null`: "<null>", `true`: "true", `false`: "false", `42`: "42", `3.14`: "3.14", `1.5e3`: "1500", `2E-4`: "0.0002",
		`1e21`: "1000000000000000000000", `9007199254740993`: "9007199254740992", `007`: "7",
	},
	"double quotes": {
		`""`: "", `"\\ \" \/ \n\r\t\a\b\f\v"`: "\\ \" / \n\r\t\a\b\f\v", `"\u00e9\u0041 \ud83d\ude00"`: "éA 😀", `"é }} ' $ ${"`: "é }} ' $ ${",
		`"to ${{ job.inputs.target }}!"`: "to staging!", `"${{ "${{ 1 }}" }}${{2}}" + "3"`: "123", `"\${{ 1 }}"`: "${{ 1 }}", `"\\${{ 1 }}"`: `\1`,
	},
	"single quotes": {`''`: "", `'it\'s \\ \n "'`: `it's \ \n "`, `'${{ 1 }}'`: "${{ 1 }}"},
	"arrays and objects": {
		`[]`: "[]", `{}`: "{}", `[1, "<a>", true, null,]`: `[1,"<a>",true,null]`, `{b: 1, "a-a": [2], 'c': {},}`: `{"a-a":[2],"b":1,"c":{}}`,
		`{job: 1}`: `{"job":1}`, `{(job.inputs.target): 1}.staging`: "1", `{a:{b:1}}.a.b`: "1", "[\n  1,\n  2\n][1]": "2", `{a: 1, a: 2}.a`: "2",
	},
	"look-ups": {
		`job.inputs.target`: "staging", `job["inputs"]['odd-name']`: "odd", `job.inputs.tags[1]`: "b", `job.inputs.tags`: `["a","b"]`,
		`job.inputs.server.ports[job.inputs.replicas - 2]`: "443", `job . inputs . größe`: "2", `job.inputs.type`: "web",
	},
	"arithmetic": {
		`2 + 3`: "5", `"a" + 'b'`: "ab", `10-4`: "6", `3 * 4`: "12", `10 / 4`: "2.5", `10 / 3`: "3.3333333333333335", `10 % 3`: "1", `-7 % 3`: "-1",
		`5.5 % 2`: "1.5", `+5`: "5", `- -5`: "5", `-0`: "0", `0 * -1`: "0",
	},
	"precedence": {
		`1 + 2 * 3`: "7", `(1 + 2) * 3`: "9", `10 - 4 - 3`: "3", `24 / 4 / 2`: "3", `7 % 4 * 2`: "6", `-[2][0] + 3`: "1", `!0 == 1`: "false",
		`1 + 1 == 2`: "true", `1 < 2 == true`: "true", `1 == 1 < true`: "false", `0 && 1 == 0`: "0", `1 || 0 && 0`: "1",
	},
	"comparisons": {
		`[1 == 1, 1 != 1, 1 < 1, 1 <= 1, 1 > 1, 1 >= 1]`:       "[true,false,false,true,false,true]",
		`[2 == 10, 2 != 10, 2 < 10, 2 <= 10, 2 > 10, 2 >= 10]`: "[false,true,true,true,false,false]",
		`1 == "1"`: "false", `0 != false`: "true", `null == null`: "true", `"10" < "2"`: "true", `"Z" < "a"`: "true", `false < true`: "true",
		`[1, 2] < [1, 3]`: "true", `[1] < [1, 0]`: "true", `[2] > [1, 9]`: "true", `job.inputs.tags == ["a", "b"]`: "true",
		`{a: 1, b: 2} == {b: 2, a: 1}`: "true", `{z: 9} < {a: 1, b: 1}`: "true", `{a: 9} < {b: 1}`: "true", `{a: 1} < {a: 2}`: "true",
	},
	"logic": {
		`job.inputs.empty || "default"`: "default", `job.inputs.target || "default"`: "staging", `job.inputs.dry && "-n" || ""`: "", `1 && "yes"`: "yes",
		`false && 1 / 0`: "false", `true || unknown()`: "true", `job.inputs.dry && job.inputs.password`: "false",
		`[!false, !"", !0, ![], !{}, !null]`: "[true,true,true,true,true,true]", `!true || !"0" || !-1 || ![0] || !{a: 0}`: "false",
	},
	"functions": {
		`str(42) + str(true) + str(null) + str("a") + str([1])`: "42true<null>a[1]", `num("3.14") * 100`: "314", `num("-1e2")`: "-100", `num(7)`: "7",
		`[bool("hello"), bool(""), bool(0), bool(1)]`: "[true,false,false,true]",
	},
}

func TestExpressions(t *testing.T) {
	for topic, cases := range expressions {
		t.Run(topic, func(t *testing.T) {
			for expression, want := range cases {
				t.Run(expression, func(t *testing.T) {
					got, err := interpolate("${{ " + expression + " }}")
					assert.NoError(t, err)
					assert.Equal(t, want, got)
				})
			}
		})
	}
}

func TestTextAroundExpressions(t *testing.T) {
	const shell = `docker inspect -f '{{.Id}}' "${A:-${B}}" \\ \n $$ $`
	for name, c := range map[string]struct{ text, want string }{
		"shell syntax stays":            {shell, shell},
		"several expressions":           {"a${{1}}${{ 2 }}b\n${{\n3\n}}", "a12b\n3"},
		"braces follow the end":         {`{"a":${{ {b:{}}}}}`, `{"a":{"b":{}}}`},
		"an unpaired quote follows":     {`${{ 1 }}'`, `1'`},
		"a dollar sign comes first":     {`$${{ job.inputs.target }}`, `$staging`},
		"an escape":                     {`use \${{ to start, as in ${{ 1 }}`, "use ${{ to start, as in 1"},
		"a result is not read again":    {"${{ job.inputs.template }}", "${{ 1 + 1 }} \\${{"},
		"a result escapes nothing":      {`${{ '\\' }}${{ 1 }}`, `\1`},
		"a long sum is not deep":        {"${{ 0" + strings.Repeat("+1", 20_000) + " }}", "20000"},
		"the deepest expression":        {"${{" + strings.Repeat("(", MaxDepth-1) + "1" + strings.Repeat(")", MaxDepth-1) + "}}", "1"},
		"the longest expression":        {"${{1" + strings.Repeat(" ", MaxExpressionBytes-len("${{1}}")) + "}}", "1"},
		"plain text counts to no limit": {strings.Repeat(largeInput, 9) + "${{ 1 }}", strings.Repeat(largeInput, 9) + "1"},
	} {
		t.Run(name, func(t *testing.T) {
			got, err := interpolate(c.text)
			require.NoError(t, err)
			assert.True(t, got == c.want, "got %.100q", got)
		})
	}
}

var mistakes = map[string]string{
	"echo\né ${{ 1 +\n}}":          `line 3, column 1: expected a value, found "}"`,
	"echo\né ${{ nope }}":          `line 2, column 7: unknown name "nope"`,
	`a ${{ 1`:                      `column 3: this ${{ has no closing }}; write \${{ for the characters themselves`,
	`${{ }}`:                       `column 5: expected a value, found "}"`,
	`${{ 1 } }`:                    `column 7: expected "}}", found "}"`,
	`${{ 1 2 }}`:                   `column 7: expected "}}", found "2"`,
	`${{ 1 = 1 }}`:                 `column 7: expected "}}", found "="`,
	`${{ (1 }}`:                    `column 8: expected ")", found "}"`,
	`${{ [1 2] }}`:                 `column 8: expected "]", found "2"`,
	`${{ [,] }}`:                   `column 6: expected a value, found ","`,
	`${{ {a 1} }}`:                 `column 8: expected ":", found "1"`,
	`${{ job.0 }}`:                 `column 9: expected a name, found "0"`,
	`${{ 'a }}`:                    `column 5: this string has no closing quote`,
	`${{ "a }}\`:                   `column 5: this string has no closing quote`,
	`${{ "\d" }}`:                  `column 6: unknown escape sequence`,
	`${{ "\u12" }}`:                `column 6: \u needs four hexadecimal digits`,
	`${{ true || while }}`:         `column 13: "while" is a reserved word`,
	`${{ {if: 1} }}`:               `column 6: "if" is a reserved word`,
	`${{ job.inputs.Target }}`:     `column 16: unknown key "Target"`,
	`${{ job.inputs.odd-name }}`:   `column 16: unknown key "odd"`,
	`${{ "a ${{ job.nope }}" }}`:   `column 16: unknown key "nope"`,
	`${{ job[0] }}`:                `column 8: an object's key must be a string, not a number`,
	`${{ {(1): 2} }}`:              `column 6: an object's key must be a string, not a number`,
	`${{ [1][1] }}`:                `column 8: an array of length 1 has no index 1`,
	`${{ [1][-1] }}`:               `has no index -1`,
	`${{ [1][0.5] }}`:              `has no index 0.5`,
	`${{ [1].length }}`:            `an array's index must be a number, not a string`,
	`${{ "a"[0] }}`:                `a string has no keys or elements`,
	`${{ "a" + 1 }}`:               `column 9: + does not take a string and a number`,
	`${{ "a" * "b" }}`:             `* does not take a string and a string`,
	`${{ -"a" }}`:                  `column 5: - takes a number, not a string`,
	`${{ 1 / 0 }}`:                 `column 7: division by zero`,
	`${{ 1 % 0 }}`:                 `column 7: division by zero`,
	`${{ 1e999 }}`:                 `column 5: this number is too large`,
	`${{ 1e308 * 10 }}`:            `column 11: this number is too large`,
	`${{ num("three") }}`:          `column 5: this string is not a number`,
	`${{ num("NaN") }}`:            `this string is not a number`,
	`${{ num(true) }}`:             `num takes a string, not a boolean`,
	`${{ str() }}`:                 `str takes one argument, not 0`,
	`${{ len("a") }}`:              `unknown function "len"`,
	`${{ job.inputs.password }}`:   `column 16: a sensitive input cannot be used`,
	`${{ !job.inputs.password }}`:  `a sensitive input cannot be used`,
	`${{ job.inputs }}`:            `a sensitive input cannot be used`,
	`${{ [job.inputs] == [job] }}`: `a sensitive input cannot be used`,
}

func TestMistakesAreNamedWithTheirPosition(t *testing.T) {
	for text, want := range mistakes {
		t.Run(text, func(t *testing.T) {
			_, err := interpolate(text)
			assert.ErrorContains(t, err, want)
		})
	}
}

func TestLimitsRefuseBeforeMuchIsAllocated(t *testing.T) {
	const tooDeep, tooLong, tooMuch = "limit of 100 levels", "limit of 64 KiB", "limit of 4 MiB"
	many := func(part string) string { return strings.Repeat(part, 3000) }
	for name, c := range map[string]struct{ text, want string }{
		"one level too many":   {"${{" + strings.Repeat("(", MaxDepth) + "1" + strings.Repeat(")", MaxDepth) + "}}", tooDeep},
		"nested arrays":        {"${{" + many("["), tooDeep},
		"nested objects":       {"${{" + many("{a:"), tooDeep},
		"nested keys":          {"${{" + many("{"), tooDeep},
		"nested indexes":       {"${{" + many("a["), tooDeep},
		"nested calls":         {"${{" + many("str("), tooDeep},
		"nested strings":       {many(`${{"`), tooDeep},
		"unary operators":      {"${{" + many("!"), tooDeep},
		"a deep input":         {"${{ deep }}", tooDeep},
		"one byte too many":    {"${{1" + strings.Repeat(" ", MaxExpressionBytes+1-len("${{1}}")) + "}}", tooLong},
		"an endless sum":       {"${{" + strings.Repeat("1+", 1<<20), tooLong},
		"a long string":        {"${{ '" + largeInput + "' }}", tooLong},
		"repeated insertions":  {many("${{ large }}"), tooMuch},
		"repeated joins":       {"${{ " + many("large + ") + "'' }}", tooMuch},
		"a repeating string":   {`${{ "` + many("${{ large }}") + `" }}`, tooMuch},
		"a repeating array":    {"${{ [" + many("large,") + "] }}", tooMuch},
		"many small elements":  {"${{ [" + many("zeros,") + "] }}", tooMuch},
		"repeated comparisons": {"${{ " + many("large == large && ") + "1 }}", tooMuch},
		"repeated keys":        {"${{ !{" + many("(large): 1,") + "} }}", tooMuch},
		"doubling escapes":     {"${{ " + strings.Repeat("str([", 45) + `'"'` + strings.Repeat("])", 45) + " }}", tooMuch},
	} {
		t.Run(name, func(t *testing.T) {
			interpolator := NewInterpolator(names())
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			_, err := interpolator.Interpolate(c.text)
			runtime.ReadMemStats(&after)
			assert.ErrorContains(t, err, c.want)
			assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(16*MaxDataBytes))
		})
	}
}

func TestTheLimitOnDataSpansAllTextsOfAJob(t *testing.T) {
	interpolator := NewInterpolator(names())
	for range MaxDataBytes/len(largeInput) - 1 {
		_, err := interpolator.Interpolate("${{ large }}")
		require.NoError(t, err)
	}
	_, err := interpolator.Interpolate("${{ large }}")
	assert.ErrorContains(t, err, "limit of 4 MiB")
}

func FuzzInterpolate(f *testing.F) {
	for _, cases := range expressions {
		for expression := range cases {
			f.Add("a ${{ " + expression + " }} b")
		}
	}
	for text := range mistakes {
		f.Add(text)
	}
	given := names()
	run := func(text string) (string, error) { return NewInterpolator(given).Interpolate(text) }
	f.Fuzz(func(t *testing.T, text string) {
		result, err := run(text)
		again, errAgain := run(text)
		require.Equal(t, result, again)
		require.Equal(t, err, errAgain)
		require.LessOrEqual(t, len(result), len(text)+MaxDataBytes)
		if err != nil {
			require.Regexp(t, `^line \d+, column \d+: `, err.Error())
		}

		// Any text can be written so that it comes out as it is: with escapes, or as a string.
		forms := []string{strings.ReplaceAll(text, opening, escapedOpening)}
		if len(text) < MaxExpressionBytes/4 {
			forms = append(forms,
				"${{'"+strings.NewReplacer(`\`, `\\`, `'`, `\'`).Replace(text)+"'}}",
				`${{"`+strings.NewReplacer(`\`, `\\`, `"`, `\"`, opening, escapedOpening).Replace(text)+`"}}`)
		}
		for _, form := range forms {
			got, err := run(form)
			require.NoError(t, err, strconv.Quote(form))
			require.Equal(t, text, got)
		}
	})
}
