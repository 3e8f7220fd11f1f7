package gocloud

import (
	"cmp"
	"net/url"
	"strings"
)

// AzureScheme is the scheme of an Azure blob's URL.
const AzureScheme = "azblob"

// AzureContainer says where a blob container is.
type AzureContainer struct {
	Account string
	Domain  string // empty for the public cloud
	Name    string
}

// ParseAzure is the reverse of AzureContainer's URL and Env.
func ParseAzure(address *url.URL, get func(string) string) (container AzureContainer, signature string) {
	container = AzureContainer{Account: get("AZURE_STORAGE_ACCOUNT"), Domain: get("AZURE_STORAGE_DOMAIN"), Name: address.Host}
	return container, get("AZURE_STORAGE_SAS_TOKEN")
}

// URL names a blob of the container.
func (c AzureContainer) URL(key string) string {
	return new(url.URL{Scheme: AzureScheme, Host: c.Name, Path: "/" + key}).String()
}

// Env holds what the URL does not: the account, and a shared access signature.
func (c AzureContainer) Env(signature string) map[string]string {
	return map[string]string{"AZURE_STORAGE_ACCOUNT": c.Account, "AZURE_STORAGE_DOMAIN": c.Domain, "AZURE_STORAGE_SAS_TOKEN": signature}
}

// ServiceURL is the address of the account's blob service. On a loopback domain that is an emulator,
// which has the account in the path.
func (c AzureContainer) ServiceURL() string {
	if strings.HasPrefix(c.Domain, "127.0.0.1") || strings.HasPrefix(c.Domain, "localhost") {
		return "https://" + c.Domain + "/" + c.Account
	}
	return "https://" + c.Account + "." + cmp.Or(c.Domain, "blob.core.windows.net")
}

// AzureKey is the name of the blob that a URL with this key leads to.
func AzureKey(key string) string {
	return escape(key, func(r rune) bool { return strings.ContainsRune("\"#%?\\\x7f", r) })
}
