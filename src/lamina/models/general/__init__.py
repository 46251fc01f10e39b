"""The general adapter: any model of transformers or timm whose blocks form one stack."""
