model: small
temperature: 0
